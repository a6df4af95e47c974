//! The command lines that the compiler wrappers make.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

fn output(name: &str, args: &str) -> String {
    let wrapper = Path::new(env!("CARGO_BIN_EXE_mpicc")).canonicalize().unwrap();
    let mut command = Command::new(&wrapper);
    let output =
        command.arg0(name).args(args.split(' ')).env_clear().env("OMPI_CXX", "/bin/echo ran").output().unwrap();
    String::from_utf8(output.stdout).unwrap().trim().replace(wrapper.ancestors().nth(2).unwrap().to_str().unwrap(), "P")
}

#[test]
fn libraries_follow_the_sources_and_only_when_linking() {
    assert_eq!(output("mpicc", "-show a.c"), "cc -IP/include a.c -LP/lib -Wl,-rpath,P/lib -lmpi_abi");
    assert_eq!(output("mpic++", "-c a.cc"), "ran -IP/include -c a.cc");
}

#[test]
fn the_name_and_the_abi_choose_the_libraries() {
    assert_eq!(output("/bin/mpif90", "--showme:libs"), "mpifort_abi_modules mpifort_abi mpi_abi");
    assert_eq!(output("mpifort", "--abi=mpich --showme:libs"), "mpifort_modules mpifort mpi");
    assert_eq!(output("mpicc", "--abi=mpich -showme:compile"), "-IP/include/mpich");
    assert_eq!(
        output("mpicxx", "--abi=openmpi -showme:link"),
        "-LP/lib/openmpi -LP/lib -Wl,-rpath,P/lib -lmpi_cxx -lmpi"
    );
}
