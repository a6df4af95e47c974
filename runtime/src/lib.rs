//! Parameters, launcher clients, topology and binding of railmpi.
