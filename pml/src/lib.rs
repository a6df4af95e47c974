//! Matching, protocols, flow control and rail selection of railmpi.
