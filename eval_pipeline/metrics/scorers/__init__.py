"""Built-in scorers. The registry imports every module here, so defer slow imports to first use."""
