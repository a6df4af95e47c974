fn main() {
    railmpi_ffi_table::build_signatures();
}
