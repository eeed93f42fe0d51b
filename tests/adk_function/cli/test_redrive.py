from argparse import Namespace

from adk_function.cli import redrive
from adk_function.cli.gcloud import Gcloud


def test_store_may_be_named_in_the_settings_file(run_setup, cloud, project, monkeypatch, capsys):
    project.settings_file.write_text("PROJECT=shop\nAGENT_IDEMPOTENCY_URI=gs://records\n")
    cloud.resources["buckets"]["gs://records"] = {"name": "records"}
    run_setup(EVENTS="1")
    monkeypatch.chdir(project.root)
    monkeypatch.setattr(redrive, "Gcloud", lambda name: Gcloud(name, execute=cloud))
    redrive.run_command(Namespace(ids=[], list=False, force=False))
    assert "Dead letters: 0 found" in capsys.readouterr().out
