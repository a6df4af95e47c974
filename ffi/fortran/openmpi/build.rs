fn main() {
    railmpi_ffi_table::build_fortran_library(railmpi_ffi_table::Abi::OpenMpi);
}
