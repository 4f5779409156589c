"""Our own models. A manifest's `architecture` names the module whose `build` makes its `Model`."""
