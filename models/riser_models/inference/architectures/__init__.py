"""One module for each way of running graphs, with `build(folder, manifest, slot_count, runtime)`."""
