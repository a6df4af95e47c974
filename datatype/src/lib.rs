//! Type maps, packing and reduction kernels of railmpi.
