"""NequIP packages: run by nequip itself, or taken apart and run by fused kernels."""
