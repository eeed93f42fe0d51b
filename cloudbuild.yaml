# Runs your tests, then deploys. `make setup CLOUD_BUILD=1` creates the account that runs it.
steps:
  - id: test
    name: python:3.15  # The version in .python-version
    entrypoint: make
    args: [test-agent]
  # A deploy imports the agent, so it needs the function's Python as well as gcloud.
  - id: copy-gcloud
    name: gcr.io/google.com/cloudsdktool/google-cloud-cli:stable
    entrypoint: cp
    args: [--archive, /usr/lib/google-cloud-sdk/., /gcloud]
  - id: deploy
    name: python:3.15
    entrypoint: bash
    args: [-c, "PATH=/gcloud/bin:$$PATH make deploy"]
    env:  # An empty value selects the one in settings.env, or else the default.
      - PROJECT=$PROJECT_ID
      - FUNCTION=$_FUNCTION
      - REGION=$_REGION
      - API_KEY_SECRET=$_API_KEY_SECRET
substitutions:
  _FUNCTION: ""
  _REGION: ""
  _API_KEY_SECRET: ""
options:
  logging: CLOUD_LOGGING_ONLY  # Required of a build that has its own service account.
  volumes:
    - name: gcloud
      path: /gcloud
timeout: 1800s
