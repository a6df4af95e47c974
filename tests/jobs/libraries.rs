//! What the installed libraries export, and how they get on with tools.

use std::collections::HashSet;

use crate::harness::{Program, SM, installed, run};

#[test]
fn the_libraries_export_every_function_and_its_profiling_twin() {
    let mut functions = railmpi_ffi_table::function::functions();
    functions.retain(|function| !function.is("fortran"));
    assert!(functions.len() > 664);
    for abi in railmpi_ffi_table::Abi::ALL {
        let library = &format!("lib/{}", abi.soname());
        let listing = run(SM, &format!("nm -D --defined-only '{}'", installed(library).display())).clean();
        let symbols: HashSet<&str> = listing.split_whitespace().collect();
        for function in functions.iter().filter(|function| function.is_in(abi)) {
            assert!(
                symbols.contains(&*function.symbol(abi)) && symbols.contains(&*format!("P{}", function.name)),
                "{}",
                function.name
            );
        }
    }
}

#[test]
fn the_header_is_clean_c_and_cxx_for_each_abi() {
    for abi in ["", "--abi=mpich", "--abi=openmpi"] {
        for compiler in ["mpicc -xc -std=c99", "mpicxx -xc++"] {
            let line = format!(
                "echo '#include <mpi-ext.h>' | {compiler} {abi} -Wall -Wextra -pedantic -Werror -c -o /dev/null -"
            );
            assert_eq!(run(SM, &line).clean(), "");
        }
    }
}

#[test]
fn a_preloaded_profiler_sees_the_calls_of_the_program_and_no_others() {
    let (profiler, program) = (Program::with_flags("profiler", "-shared -fPIC"), Program::new("stream"));
    assert_eq!(
        run(SM, &format!("mpiexec -n 2 env LD_PRELOAD={profiler} {program} 10")).clean(),
        "10 sends\n10 sends\n"
    );
}

#[test]
fn a_correct_program_is_clean_under_valgrind() {
    let program = Program::new("stream");
    for protocol in ["auto", "put"] {
        let line = format!(
            "mpiexec -n 2 valgrind -q --error-exitcode=9 --leak-check=full --errors-for-leak-kinds=definite --show-leak-kinds=definite {program} 20"
        );
        assert_eq!(run(&[("RAILMPI_PML_RENDEZVOUS_PROTOCOL", protocol)], &line).clean(), "");
    }
}

#[test]
fn ranks_agree_on_algorithms_though_valgrind_shows_one_of_them_another_processor() {
    let program = Program::new("transpose");
    for others in [1, 4] {
        assert_eq!(run(SM, &format!("mpiexec -n 1 valgrind -q {program} : -n {others} {program}")).clean(), "");
    }
}

#[test]
fn a_correct_program_is_clean_under_the_address_sanitizer() {
    let program = Program::with_flags("stream", "-fsanitize=address");
    assert_eq!(run(SM, &format!("mpiexec -n 2 {program} 20")).clean(), "");
}

#[test]
fn a_program_runs_as_a_singleton() {
    let program = Program::new("stream");
    assert_eq!(run(SM, &format!("{program} 20")).clean(), "");
}
