//! The compiler wrappers: they add railmpi's flags to a compiler's command line, and run or show it.

use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, bail, ensure};

use crate::abi::Abi;

/// Flags with which a compiler does not link.
const NO_LINKING: [&str; 6] = ["-c", "-S", "-E", "-M", "-MM", "-fsyntax-only"];
/// Flags that, given alone, only ask about the compiler.
const QUESTIONS: [&str; 6] = ["-v", "-V", "--version", "--help", "-dumpversion", "-dumpmachine"];

/// Flags that give default reals 8 bytes, and the folder of the modules whose `MPI_REAL` then has as many.
const PROMOTING: [&str; 3] = ["-fdefault-real-8", "-freal-4-real-8", "-r8"];
const PROMOTED_MODULES: &str = "real8";
/// The beginnings of flags that change types in ways for which there are no modules.
const UNSERVED: [&str; 4] = ["-fdefault-real-1", "-freal-4-real-1", "-freal-8-", "-finteger-4-"];

struct Language {
    name: &'static str,
    compiler: &'static str,
    /// What follows `RAILMPI_`, `OMPI_` or `MPICH_` in a variable that names the compiler.
    variable: &'static str,
}

impl Language {
    fn of(wrapper: &str) -> Self {
        if wrapper.starts_with("mpif") {
            Self { name: "Fortran", compiler: "gfortran", variable: "FC" }
        } else if ["mpicxx", "mpic++", "mpiCC"].iter().any(|name| wrapper.starts_with(name)) {
            Self { name: "C++", compiler: "c++", variable: "CXX" }
        } else {
            Self { name: "C", compiler: "cc", variable: "CC" }
        }
    }
}

/// Acts as the wrapper called `name`. It returns only if no compiler is run.
pub fn run(name: &OsStr, args: impl IntoIterator<Item = OsString>) -> ExitCode {
    let name = Path::new(name).file_name().unwrap_or_default().to_string_lossy();
    match wrap(&name, args) {
        Ok(shown) => {
            println!("{shown}");
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("{name}: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn wrap(name: &str, args: impl IntoIterator<Item = OsString>) -> Result<String> {
    let (language, prefix) = (Language::of(name), crate::prefix::find()?);
    let variable = |owner| std::env::var(format!("{owner}_{}", language.variable)).ok();
    let chosen = ["RAILMPI", "OMPI", "MPICH"].into_iter().filter_map(variable).find(|text| !text.trim().is_empty());
    let mut compiler = chosen.unwrap_or(language.compiler.into());
    let mut abi = std::fs::read_to_string(prefix.join("etc/railmpi-abi")).unwrap_or("standard".into());
    let (mut query, mut passed) = (None, Vec::new());
    for arg in args {
        let text = arg.to_str().unwrap_or_default();
        let flag = text.strip_prefix("--").or(text.strip_prefix('-')).unwrap_or_default();
        match flag.split_once(['=', ':']).unwrap_or((flag, "")) {
            ("abi", value) => abi = value.into(),
            ("cc" | "cxx" | "fc" | "f77" | "f90", value) if !value.is_empty() => compiler = value.into(),
            ("build-modules", _) if language.variable == "FC" => query = Some("modules".into()),
            ("build-bindings", _) if language.variable == "CXX" => query = Some("bindings".into()),
            ("show" | "showme", part) => query = Some(part.to_owned()),
            ("link-info" | "link_info", _) => query = Some(String::new()),
            ("compile-info" | "compile_info", _) => query = Some("compile-info".into()),
            _ => passed.push(arg),
        }
    }
    let (abi, definitions) = Abi::parse(abi.trim())?;
    let libraries = abi.libraries(language.variable);
    let [include, lib] = [abi.include, "lib"].map(|folder| prefix.join(folder).display().to_string());
    let mut compile = vec![OsString::from(format!("-I{include}"))];
    compile.extend(definitions.into_iter().filter(|_| language.variable != "FC").map(Into::into));
    let folders: Vec<_> =
        abi.first_folder.map(|folder| format!("{lib}/{folder}")).into_iter().chain([lib.clone()]).collect();
    let search = folders.iter().map(|folder| format!("-L{folder}")).chain([format!("-Wl,-rpath,{lib}")]);
    let link: Vec<_> = search.chain(libraries.iter().map(|name| format!("-l{name}"))).map(Into::into).collect();

    let compiler =
        shlex::split(&compiler).filter(|words| !words.is_empty()).context("the compiler's name is malformed")?;
    if query.as_deref() == Some("modules") {
        return build_modules(&compiler, &passed, &include, &format!("{lib}/lib{}.a", libraries[0]));
    }
    if query.as_deref() == Some("bindings") {
        return build_bindings(&compiler, &passed, abi, &prefix);
    }
    if language.variable == "FC" {
        let flags = || compiler.iter().map(String::as_str).chain(passed.iter().filter_map(|arg| arg.to_str()));
        if let Some(flag) = flags().find(|flag| UNSERVED.iter().any(|start| flag.starts_with(start))) {
            bail!("with {flag}, MPI's datatypes and arguments would not fit the program's; -fdefault-real-8 works");
        }
        if flags().any(|flag| PROMOTING.contains(&flag)) {
            compile.insert(0, format!("-I{include}/{PROMOTED_MODULES}").into());
        }
    }
    let mut line: Vec<OsString> = compiler.iter().map(Into::into).collect();
    let among = |flags: &[&str], arg: &OsString| flags.iter().any(|flag| arg == flag);
    let only_asks = query.is_none() && passed.iter().all(|arg| among(&QUESTIONS, arg));
    let links = !only_asks && !passed.iter().any(|arg| among(&NO_LINKING, arg));
    // Our folder comes first, so that another MPI's mpi.h in a folder of the user's cannot shadow ours.
    line.extend(compile.iter().cloned().chain(passed));
    if links && query.as_deref() != Some("compile-info") {
        line.extend(link.iter().cloned());
    }
    let words = match query.as_deref() {
        None => {
            let error = Command::new(&line[0]).args(&line[1..]).exec();
            bail!("cannot run {}: {error}; install it, or set RAILMPI_{}", compiler[0], language.variable)
        }
        Some("" | "compile-info") => line,
        Some("compile") => compile,
        Some("link") => link,
        Some("command") => compiler.iter().map(Into::into).collect(),
        Some("incdirs") => vec![include.into()],
        Some("libdirs") => folders.iter().map(Into::into).collect(),
        Some("libs") => libraries.iter().map(Into::into).collect(),
        Some("version") => {
            return Ok(format!("{name}: railmpi {} (Language: {})", env!("CARGO_PKG_VERSION"), language.name));
        }
        Some(other) => {
            bail!("--showme:{other} is unknown; use compile, link, command, incdirs, libdirs, libs or version")
        }
    };
    Ok(words.iter().map(|word| quote(&word.to_string_lossy())).collect::<Vec<_>>().join(" "))
}

/// Replaces the Fortran modules in `folder`, since a compiler reads only its own. What it generates to describe their
/// types goes into `archive`.
fn build_modules(compiler: &[String], flags: &[OsString], folder: &str, archive: &str) -> Result<String> {
    const SOURCE: &str = "mpi_modules.F90";
    const OBJECT: &str = "mpi_modules.o";
    let run = |command: &mut Command, folder: &str| {
        let program = command.get_program().display().to_string();
        let status =
            command.current_dir(folder).status().with_context(|| format!("cannot run {program} in {folder}"))?;
        ensure!(status.success(), "{program} could not build the modules in {folder}");
        Ok(())
    };
    // A relative path would be looked up from the folder.
    let program = if compiler[0].contains('/') { std::path::absolute(&compiler[0])? } else { (&compiler[0]).into() };
    let promoted = format!("{folder}/{PROMOTED_MODULES}");
    std::fs::create_dir_all(&promoted).with_context(|| format!("cannot make {promoted}"))?;
    let compile = |words: &[&str], folder| {
        run(
            Command::new(&program).args(&compiler[1..]).args(flags).args(["-fPIC", "-c", "-o", OBJECT]).args(words),
            folder,
        )
    };
    // A compiler looks for modules beside the source first, so this set needs a copy of it.
    std::fs::copy(format!("{folder}/{SOURCE}"), format!("{promoted}/{SOURCE}"))?;
    compile(&["-DRAILMPI_REAL8=1", SOURCE], &promoted)?;
    compile(&[SOURCE], folder)?;
    run(Command::new("ar").args(["rcs", archive, OBJECT]), folder)?;
    for (folder, file) in [(folder, OBJECT), (&promoted, OBJECT), (&promoted, SOURCE)] {
        std::fs::remove_file(Path::new(folder).join(file))?;
    }
    Ok(format!("the modules in {folder} are now those of {}", compiler[0]))
}

/// Replaces the library of the C++ bindings.
fn build_bindings(compiler: &[String], flags: &[OsString], abi: &Abi, prefix: &Path) -> Result<String> {
    let (lib, [c_library, _, soname]) = (prefix.join("lib"), abi.sonames);
    let (library, new) = (lib.join(soname), lib.join(format!("{soname}.new")));
    let mut command = Command::new(&compiler[0]);
    command.args(&compiler[1..]).args(["-O1", "-shared", "-fPIC"]).args(flags);
    command.arg(format!("-Wl,-soname,{soname},-rpath,$ORIGIN,-Bsymbolic-functions,-z,nodelete"));
    command.arg(prefix.join(abi.include).join("mpicxx.cc")).arg(lib.join(c_library)).arg("-o").arg(&new);
    let status = command.status().with_context(|| format!("cannot run {}", compiler[0]))?;
    ensure!(status.success(), "{} could not build {}", compiler[0], library.display());
    // Writing over it in place would break the jobs that are running from it.
    std::fs::rename(new, &library)?;
    Ok(format!("{} is now that of {}", library.display(), compiler[0]))
}

/// Quotes only where it must, and after the flag's letters, since build systems read this text with patterns.
fn quote(word: &str) -> String {
    if !word.contains(char::is_whitespace) {
        return word.into();
    }
    let flag = ["-I", "-L", "-Wl,-rpath,"].into_iter().find(|flag| word.starts_with(flag)).unwrap_or_default();
    format!("{flag}\"{}\"", &word[flag.len()..])
}
