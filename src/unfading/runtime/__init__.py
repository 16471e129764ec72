"""The process and the machine around a run."""
