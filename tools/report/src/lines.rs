//! Source lines for addresses, from the debug information of the files that they are in.

use std::collections::HashMap;

use addr2line::Loader;
use railmpi_runtime::site::MARKS;

/// Reads each file once.
#[derive(Default)]
pub struct Lines(HashMap<String, Option<Loader>>);

/// One function at an address. There are several where some are inlined.
#[derive(Default)]
struct Frame {
    function: Option<String>,
    line: Option<(String, u32)>,
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

impl Frame {
    /// A program in Rust has railmpi within its own file.
    fn is_of_library(&self) -> bool {
        let name = self.function.as_deref().unwrap_or_default().trim_start_matches('<');
        name.contains("::") && ["railmpi", "core::", "std::", "alloc::"].iter().any(|start| name.starts_with(start))
    }
}

impl Lines {
    /// The innermost comes first, and there is always one.
    fn frames(&mut self, file: &str, offset: u64) -> Vec<Frame> {
        let Some(loader) = self.0.entry(file.into()).or_insert_with(|| Loader::new(file).ok()) else {
            return vec![Frame::default()];
        };
        let mut frames = Vec::new();
        if let Ok(mut found) = loader.find_frames(offset) {
            while let Ok(Some(frame)) = found.next() {
                let function = frame.function.and_then(|name| Some(name.demangle().ok()?.into_owned()));
                frames.push(Frame { function, line: frame.location.and_then(|at| Some((at.file?.into(), at.line?))) });
            }
        }
        if frames.is_empty() {
            let symbol =
                loader.find_symbol(offset).map(|name| addr2line::demangle_auto(name.into(), None).into_owned());
            frames.push(Frame { function: symbol, line: None });
        }
        frames
    }

    fn place(&mut self, mark: &str) -> Option<String> {
        let (file, offsets) = mark.rsplit_once('+')?;
        let offsets = offsets.split(',').filter_map(|offset| u64::from_str_radix(offset, 16).ok());
        // A return address may be in the next line already.
        let mut frames =
            offsets.flat_map(|at| self.frames(file, at.saturating_sub(1)).into_iter().map(move |frame| (at, frame)));
        Some(match frames.find(|(_, frame)| !frame.is_of_library())? {
            (_, Frame { line: Some((source, line)), .. }) => format!("{}:{line}", file_name(&source)),
            (at, Frame { function: Some(function), .. }) => format!("{function} ({}+{at:#x})", file_name(file)),
            (at, _) => format!("{}+{at:#x}", file_name(file)),
        })
    }

    /// A text with `FILE:LINE` in place of each mark, or with what is known where there is no debug information.
    pub fn resolve(&mut self, text: &str) -> String {
        let mut parts = text.split(MARKS[0]);
        let first = parts.next().unwrap_or_default().to_owned();
        parts.fold(first, |text, part| {
            let (mark, rest) = part.split_once(MARKS[1]).unwrap_or(("", part));
            text + &self.place(mark).unwrap_or("an unknown place".into()) + rest
        })
    }
}
