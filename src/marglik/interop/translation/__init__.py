"""What the adapters share: how a prior is rebuilt from another library's, and how it is checked."""
