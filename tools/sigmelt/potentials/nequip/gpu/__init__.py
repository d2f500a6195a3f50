"""The fused NequIP engine on an NVIDIA GPU."""
