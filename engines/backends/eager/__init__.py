"""The torch backend: runs each operation as it is called, on any device. It is the reference for the native one."""
