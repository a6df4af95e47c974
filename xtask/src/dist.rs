//! `cargo xtask dist`: an installed tree as a tarball, and as a wheel.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::cross;
use crate::install::{self, output_folder, vacated};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const SUMMARY: &str = "railmpi, an implementation of the Message Passing Interface";
const LICENSES: [&str; 2] = ["LICENSE-APACHE", "LICENSE-MIT"];

/// For Environment Modules and Lmod. It finds the tree from its own place, `share/modulefiles/railmpi/VERSION`.
const MODULE_FILE: &str = r#"set root [file normalize [file dirname $ModulesCurrentModulefile]/../../..]
conflict mpi mpich openmpi
setenv MPI_HOME $root
prepend-path PATH $root/bin
prepend-path LD_LIBRARY_PATH $root/lib
prepend-path PKG_CONFIG_PATH $root/lib/pkgconfig
prepend-path CMAKE_PREFIX_PATH $root
"#;

#[derive(clap::Args)]
pub struct Options {
    /// Where the packages go. By default, `target/dist`.
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// The cargo profile. `dev` builds much sooner, and runs slower.
    #[arg(long, default_value = "release")]
    profile: String,
    #[command(flatten)]
    cross: cross::Options,
}

fn files_of(shell: &Shell, tree: &Path, folders: &[&str]) -> Result<Vec<PathBuf>> {
    let listings = folders.iter().map(|folder| Ok(shell.read_dir(tree.join(folder))?));
    Ok(listings.collect::<Result<Vec<_>>>()?.concat())
}

/// The N of the oldest glibc 2.N that has every symbol that the tree imports.
fn glibc_minor(shell: &Shell, tree: &Path) -> Result<u32> {
    let mut files = files_of(shell, tree, &["bin", "lib"])?;
    files.retain(|file| file.is_file() && !file.is_symlink());
    let versions = cmd!(shell, "readelf --version-info {files...}").quiet().read()?;
    let minor = |rest: &str| rest.split(|letter: char| !letter.is_ascii_digit()).next()?.parse().ok();
    versions.split("GLIBC_2.").skip(1).filter_map(minor).max().context("the tree does not use glibc")
}

/// A wheel cannot hold links, and a second copy of a library would have a state of its own.
fn replace_links(shell: &Shell, tree: &Path) -> Result<()> {
    for link in files_of(shell, tree, &["bin", "lib", "lib/openmpi", "lib/pkgconfig"])?
        .into_iter()
        .filter(|file| file.is_symlink())
    {
        let (name, target) = (link.file_name().expect("a file has a name").to_string_lossy(), link.read_link()?);
        let (original, place) = (link.with_file_name(&target), vacated(link.clone())?);
        if name.ends_with(".so") {
            shell
                .write_file(place, format!("INPUT({})\n", target.file_name().expect("a file has a name").display()))?;
        } else if name.contains(".so.") {
            install::forwarder(shell, &place, &original)?;
        } else {
            shell.copy_file(original, place)?;
        }
    }
    Ok(())
}

fn make_wheel(shell: &Shell, tree: &Path, glibc: u32, out: &Path) -> Result<()> {
    let tag = format!("py3-none-manylinux_2_{glibc}_{}", cross::arch(shell));
    let root = tree.with_file_name("wheel");
    let (data, facts) =
        (root.join(format!("railmpi-{VERSION}.data")), root.join(format!("railmpi-{VERSION}.dist-info")));
    shell.remove_path(tree.join("share/modulefiles"))?;
    replace_links(shell, tree)?;
    // The wheels of mpi4py and of what builds on it use that ABI.
    shell.write_file(tree.join("etc/railmpi-abi"), "mpich\n")?;
    std::fs::rename(tree, shell.create_dir(data)?.join("data"))?;
    shell.write_file(
        facts.join("METADATA"),
        format!(
            "Metadata-Version: 2.4\nName: railmpi\nVersion: {VERSION}\nSummary: {SUMMARY}\nLicense-Expression: {}\n",
            env!("CARGO_PKG_LICENSE")
        ),
    )?;
    shell.write_file(
        facts.join("WHEEL"),
        format!("Wheel-Version: 1.0\nGenerator: cargo xtask dist\nRoot-Is-Purelib: false\nTag: {tag}\n"),
    )?;
    let tools = output_folder("wheel-tools");
    if !tools.join("bin/wheel").exists() {
        cmd!(shell, "python3 -m venv {tools}").run()?;
        cmd!(shell, "{tools}/bin/pip install --quiet wheel").run()?;
    }
    Ok(cmd!(shell, "{tools}/bin/wheel pack --dest-dir {out} {root}").run()?)
}

pub fn run(shell: &Shell, options: &Options) -> Result<()> {
    let shell = &options.cross.apply(shell)?;
    install::build(shell, &options.profile, None)?;
    pack(shell, &options.profile, &options.out.clone().unwrap_or(output_folder("dist")))
}

/// Makes the packages of what has been built in a profile.
pub fn pack(shell: &Shell, profile: &str, out: &Path) -> Result<()> {
    let out = shell.create_dir(std::path::absolute(out)?)?;
    let (staging, name) = (shell.create_temp_dir()?, format!("railmpi-{VERSION}"));
    let (staging, tree) = (staging.path(), staging.path().join(&name));
    install::lay_out(shell, profile, &tree)?;
    for license in LICENSES {
        shell.copy_file(license, vacated(tree.join("share/doc/railmpi").join(license))?)?;
    }
    shell.write_file(
        tree.join("share/modulefiles/railmpi").join(VERSION),
        format!("#%Module\nmodule-whatis \"{SUMMARY}\"\n{MODULE_FILE}"),
    )?;
    let (tarball, glibc) =
        (out.join(format!("{name}-{}-linux.tar.gz", cross::arch(shell))), glibc_minor(shell, &tree)?);
    cmd!(shell, "tar --owner=0 --group=0 -C {staging} -czf {tarball} {name}").run()?;
    make_wheel(shell, &tree, glibc, &out)?;
    println!("the packages are in {}; they need glibc 2.{glibc} or later", out.display());
    Ok(())
}
