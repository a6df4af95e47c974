//! The three ABIs, and that no program ends up on another MPI, or half on ours, without a word.

use crate::harness::{Outcome, Program, SM, run, source};

const ABIS: [&str; 3] = ["standard", "mpich", "openmpi"];
const MAIN: &str = "#include <mpi.h>\nint other(void);\nint main(void) { MPI_Init(0, 0); other(); MPI_Finalize(); }";

/// Runs a command line in a new folder that has these files.
fn among(files: &[(&str, &str)], line: &str) -> Outcome {
    let folder = tempfile::tempdir().unwrap();
    files.iter().for_each(|(name, text)| std::fs::write(folder.path().join(name), text).unwrap());
    run(SM, &format!("cd '{}' && {line}", folder.path().display()))
}

#[test]
fn handles_and_extensions_work_on_each_abi() {
    for (abi, name) in ABIS.iter().flat_map(|abi| [(abi, "handles"), (abi, "extensions")]) {
        let program = Program::with_flags(name, &format!("--abi={abi}"));
        assert_eq!(run(SM, &format!("mpiexec -n 2 {program}")).clean(), "");
    }
}

#[test]
fn the_cxx_bindings_work_on_each_abi() {
    for abi in ABIS {
        let build = format!("mpicxx --abi={abi} -std=c++98 '{}'", source("programs/bindings.cc").display());
        assert_eq!(among(&[], &format!("{build} && mpiexec -n 4 ./a.out")).clean(), "");
    }
}

#[test]
fn cxx_that_uses_only_the_c_interface_needs_no_further_library() {
    let program =
        "#define REAL double\nextern \"C\" {\n#include <mpi.h>\n}\nint main() { return MPI_Wtime() < SEEK_SET; }";
    assert_eq!(among(&[("a.cc", program)], "mpicxx -c a.cc && mpicc a.o && ./a.out").clean(), "");
}

#[test]
fn the_header_claims_the_version_that_it_is_asked_to() {
    let expanded = |abi: &str, macros: &str| {
        run(SM, &format!("printf '#include <mpi.h>\\n{macros}\\n' | mpicc --abi={abi} -E -P - | tail -n 1")).clean()
    };
    assert_eq!(expanded("mpich:4.0.2", "MPICH_NUMVERSION MPICH_VERSION"), "40002300 \"4.0.2\"\n");
    assert_eq!(expanded("openmpi:4.1.4", "OMPI_MAJOR_VERSION OMPI_RELEASE_VERSION"), "4 4\n");
    assert_eq!(expanded("openmpi", "OPEN_MPI OMPI_MAJOR_VERSION MPICH"), "1 5 MPICH\n");
    run(SM, "mpicc --abi=mpich:4 -show").failed_saying(&["--abi=mpich:4.0.2"]);
}

#[test]
fn a_library_that_says_mpi_3_shows_large_counts_only_to_its_own_header() {
    let other = "#include <dlfcn.h>\n#include <mpi.h>\n#include <stdio.h>\nint other(void) { MPI_Count size; \
        MPI_Type_size_c(MPI_INT, &size); return printf(\"%lld %d\", size, !!dlsym(0, \"MPI_Type_size_c\")); }";
    for (abi, seen) in [("mpich", "4 1"), ("openmpi", "4 0")] {
        let line = format!("mpicc --abi={abi} a.c b.c && ./a.out");
        assert_eq!(among(&[("a.c", MAIN), ("b.c", other)], &line).clean(), seen);
    }
}

#[test]
fn a_profiler_in_c_sees_fortran_where_the_peer_would_let_it() {
    let program = "use mpi\ncall MPI_Init(i)\ncall MPI_Send(i, 0, MPI_BYTE, MPI_PROC_NULL, 0, MPI_COMM_SELF, i)\n\
        call MPI_Finalize(i)\nend";
    for (abi, seen) in [("mpich", "1 sends\n"), ("openmpi", "")] {
        let profiler = Program::with_flags("profiler", &format!("--abi={abi} -shared -fPIC"));
        let line = format!("mpifort --abi={abi} a.f90 && mpiexec -n 1 env LD_PRELOAD={profiler} ./a.out");
        assert_eq!(among(&[("a.f90", program)], &line).clean(), seen);
    }
}

#[test]
fn a_program_without_an_rpath_finds_its_library() {
    let program = "#include <mpi.h>\nint main(void) { return MPI_Init(0, 0) + MPI_Finalize(); }";
    for abi in ABIS {
        let build = format!("$(mpicc --abi={abi} -show a.c | sed 's/-Wl,-rpath,[^ ]*//')");
        let line = format!("{build} && mpiexec -n 2 ./a.out && railmpi run ./a.out");
        assert_eq!(among(&[("a.c", program)], &line).clean(), "");
    }
}

#[test]
fn a_missing_symbol_is_named_with_advice() {
    let files = [("a.c", MAIN), ("b.c", "int MPIX_Novel(void);\nint other(void) { return MPIX_Novel(); }")];
    let build = "cc -shared -fPIC -Wl,-z,now b.c -o b.so && mpicc --abi=mpich a.c ./b.so -Wl,--allow-shlib-undefined";
    for launcher in ["mpiexec -n 1", "railmpi run"] {
        among(&files, &format!("{build} && {launcher} ./a.out"))
            .failed_saying(&["railmpi: ./b.so needs the symbol MPIX_Novel", "build it again"]);
    }
    let opener = ("c.c", "#include <dlfcn.h>\nint other(void) { return !dlopen(\"./b.so\", RTLD_NOW); }");
    let line = "cc -shared -fPIC b.c -o b.so && mpicc a.c c.c && mpiexec -n 1 ./a.out 2>&1";
    assert!(among(&[files[0], files[1], opener], line).clean().contains("needs the symbol MPIX_Novel"));
}

#[test]
fn a_symbol_that_another_library_has_is_not_missing() {
    let files = [
        ("a.c", MAIN),
        ("b.c", "int MPIX_Own(void);\nint other(void) { return MPIX_Own(); }"),
        ("c.c", "int MPIX_Own(void) { return 0; }"),
    ];
    let build = "cc -shared -fPIC c.c -o c.so && cc -shared -fPIC b.c ./c.so -o b.so && mpicc a.c ./b.so -Wl,--allow-shlib-undefined";
    assert_eq!(among(&files, &format!("{build} && mpiexec -n 1 ./a.out")).clean(), "");
}

#[test]
fn two_abis_in_one_process_are_named() {
    let files = [("a.c", MAIN), ("b.c", "#include <mpi.h>\nint other(void) { return MPI_Barrier(MPI_COMM_WORLD); }")];
    let library = "mpicc --abi=openmpi -shared -fPIC b.c -o b.so";
    let phrases = ["loaded both", "libmpi.so.12", "libmpi.so.40", "mpicc --abi="];
    among(&files, &format!("{library} && mpicc --abi=mpich a.c ./b.so && mpiexec -n 1 ./a.out"))
        .failed_saying(&phrases);
    let opener = "#include <dlfcn.h>\nint other(void) { return ((int (*)(void))dlsym(dlopen(\"./b.so\", RTLD_NOW), \"other\"))(); }";
    among(&[files[0], files[1], ("c.c", opener)], &format!("{library} && mpicc --abi=mpich a.c c.c && ./a.out"))
        .failed_saying(&phrases);
}

#[test]
fn the_plain_name_means_the_library_that_is_loaded() {
    let opener = "#include <dlfcn.h>\n#include <stdlib.h>\n\
        int other(void) { return dlsym(dlopen(\"libmpi.so\", RTLD_NOW), \"ompi_mpi_int\") ? 0 : (abort(), 1); }";
    assert_eq!(
        among(&[("a.c", MAIN), ("b.c", opener)], "mpicc --abi=openmpi a.c b.c && mpiexec -n 1 ./a.out").clean(),
        ""
    );
}

#[test]
fn an_mpi_that_we_cannot_stand_in_for_is_named() {
    let files = [
        ("a.c", "int PMPI_Init(void);\nint main(void) { return PMPI_Init(); }"),
        ("b.c", "int PMPI_Init(void) { return 0; }"),
    ];
    let line = "cc -shared -fPIC b.c -o libmpi.so.20 && cc a.c ./libmpi.so.20 && mpiexec -n 1 ./a.out 2>&1";
    assert!(among(&files, line).clean().contains("libmpi.so.20 is an MPI that railmpi cannot stand in for"));
}
