"""AG-UI 1.0, for chat front ends. Each answer carries its token in its `encryptedValue`."""

from adk_function.protocols.ag_ui.adapter import AgUiAdapter

ADAPTER = AgUiAdapter
