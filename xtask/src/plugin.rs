//! Builds railmpi with transports from other crates.
//!
//! Cargo cannot add a dependency from the command line, and the sources must stay as they are. So the build runs in a
//! mirror of the workspace, made of links, in which only the `railmpi` crate's manifest and list of plugins differ.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

/// Links all of a folder into another, but for some names.
fn mirror(from: &Path, to: &Path, except: &[&str]) -> Result<()> {
    std::fs::create_dir_all(to)?;
    for entry in std::fs::read_dir(from)? {
        let name = entry?.file_name();
        if !except.iter().any(|left_out| name == *left_out) {
            std::os::unix::fs::symlink(from.join(&name), to.join(&name))?;
        }
    }
    Ok(())
}

fn package_name(shell: &Shell, folder: &Path) -> Result<String> {
    let manifest = folder.join("Cargo.toml");
    let line = cmd!(shell, "cargo tree --quiet --depth 0 --manifest-path {manifest}").read()?;
    Ok(line.split(' ').next().unwrap_or_default().into())
}

/// A shell in which cargo builds the workspace with these crates' plugins, into the usual folder.
pub fn shell_with(shell: &Shell, crates: &[PathBuf]) -> Result<Shell> {
    let staged = shell.clone();
    if crates.is_empty() {
        return Ok(staged);
    }
    let (source, stage) = (crate::workspace(), crate::install::output_folder("with-plugins"));
    let (mut dependencies, mut plugins) = (String::new(), String::new());
    for (index, folder) in crates.iter().enumerate() {
        let folder = folder.canonicalize().with_context(|| format!("cannot find the crate {}", folder.display()))?;
        let name = package_name(shell, &folder)?;
        dependencies += &format!("outside_{index} = {{ package = {name:?}, path = {folder:?} }}\n");
        plugins += &format!("outside_{index}::PLUGIN,\n");
    }

    shell.remove_path(&stage)?;
    mirror(source, &stage, &["target", "Cargo.toml", "Cargo.lock", "railmpi", "btl-api"])?;
    mirror(&source.join("railmpi"), &stage.join("railmpi"), &["Cargo.toml", "src"])?;
    mirror(&source.join("railmpi/src"), &stage.join("railmpi/src"), &["transports.rs"])?;
    shell.copy_file(source.join("Cargo.lock"), &stage)?;
    // The plugins depend on the contract where it really is, and the build must have only one copy of that.
    let contract = format!("path = {:?}", source.join("btl-api"));
    for (file, old, new) in [
        ("Cargo.toml", "path = \"btl-api\"", contract),
        ("railmpi/Cargo.toml", "[dependencies]\n", format!("[dependencies]\n{dependencies}")),
        ("railmpi/src/transports.rs", "vec![\n", format!("vec![\n{plugins}")),
    ] {
        let text = shell.read_file(file)?;
        ensure!(text.contains(old), "{file} no longer has {old:?}, which --plugin relies on");
        shell.write_file(stage.join(file), text.replacen(old, &new, 1))?;
    }
    staged.change_dir(&stage);
    staged.set_var("CARGO_TARGET_DIR", stage.parent().expect("the stage is in the target folder"));
    Ok(staged)
}
