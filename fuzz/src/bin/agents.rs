//! The protocol of `mpiexec` and its agents: the handshake, the link, and the messages that pass through the tree.

#![no_main]

use railmpi_cli::mpiexec::fuzzing;

#[derive(Debug, arbitrary::Arbitrary)]
enum Input<'a> {
    FirstWords(&'a [u8]),
    Link(Vec<&'a [u8]>),
    Tree(Vec<&'a [u8]>),
}

libfuzzer_sys::fuzz_target!(|input: Input<'_>| match input {
    Input::FirstWords(bytes) => fuzzing::first_words(bytes),
    Input::Link(pieces) => fuzzing::link(&pieces),
    Input::Tree(messages) => fuzzing::tree(&messages),
});
