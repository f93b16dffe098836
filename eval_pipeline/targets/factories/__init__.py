"""Target factories. The registry imports every module here, so defer slow imports to the factory."""
