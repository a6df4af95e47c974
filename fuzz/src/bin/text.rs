//! All that is text: PMI lines, parameter files, device files, host and rank files, and the board of the hang report.

#![no_main]

use std::ffi::OsStr;
use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::sync::LazyLock;

use railmpi_btl_api::{Param, Settings};
use railmpi_btl_verbs::device_file::{DeviceFile, tuning};
use railmpi_runtime::hang::{Board, Status, explain};
use railmpi_runtime::launcher::Hosts;
use railmpi_runtime::params::{Selection, parse_file};
use railmpi_runtime::pmi::{Message, escape, unescape};

static PARAMS: LazyLock<Vec<&Param>> = LazyLock::new(|| {
    railmpi_mpi::all_params(&[railmpi_btl_sm::PLUGIN, railmpi_btl_tcp::PLUGIN, railmpi_btl_verbs::PLUGIN])
});

fn pmi(bytes: &[u8]) {
    let mut input = bytes.to_vec();
    while let Some(message) = Message::take(&mut input) {
        assert!(!message.command().contains('\n') && bytes.ends_with(&input));
        std::hint::black_box((message.succeeded(), message.number::<u32>("size"), message.get("value").map(unescape)));
    }
    assert_eq!(unescape(&escape(OsStr::from_bytes(bytes))).as_bytes(), bytes);
}

fn process_mapping(bytes: &[u8]) {
    const SIZE: u32 = 37;
    let Some(hosts) = Hosts::from_mapping(&String::from_utf8_lossy(bytes), SIZE) else { return };
    for host in 0..hosts.count() {
        assert_eq!((0..SIZE).filter(|&rank| hosts.host_of(rank) == host).count() as u32, hosts.ranks_on(host));
    }
}

fn parameter_file(bytes: &[u8]) {
    for assignment in parse_file(bytes).into_iter().filter_map(|(_, line)| line.ok()) {
        assert!(!assignment.name.is_empty() && !assignment.value.contains(['\n', '\r']));
        if let Ok(selection) = Selection::parse(&assignment.value) {
            assert!(selection.included().iter().all(|name| selection.allows(name)));
        }
        // Any name stands for some parameter, so that values of every kind are reached.
        let param = PARAMS[assignment.name.bytes().map(usize::from).sum::<usize>() % PARAMS.len()];
        let mut settings = Settings::default();
        if settings.set(param, &assignment.value).is_ok() {
            assert_eq!(param.kind.normalize(&settings.text(param)), Ok(settings.text(param)));
        }
    }
}

fn device_file(bytes: &[u8]) {
    match DeviceFile::parse("site.ini", bytes) {
        Ok(file) => assert!(tuning(&[file], 1, 1).mtu.is_none_or(|mtu| (256..=4096).contains(&mtu))),
        Err(error) => assert!(error.to_string().contains("site.ini, line ")),
    }
}

fn hosts(bytes: &[u8]) {
    let list = String::from_utf8_lossy(bytes);
    let hosts = railmpi_fuzz::as_file(bytes, |file| railmpi_cli::mpiexec::fuzzing::hosts(&list, file));
    assert!(hosts.iter().all(|(name, slots)| !name.contains(char::is_whitespace) && *slots != Some(0)));
}

fn hang_board(bytes: &[u8]) {
    const RANKS: u32 = 4;
    let board = Board::new(RANKS).unwrap();
    let file = File::from(board.as_fd().try_clone_to_owned().unwrap());
    let slot = file.metadata().unwrap().len() / u64::from(RANKS);
    for (rank, text) in (0..RANKS).zip(bytes.split(|byte| *byte == 0)) {
        file.write_all_at(&text[..text.len().min(slot as usize)], u64::from(rank) * slot).unwrap();
    }
    let statuses: Vec<_> = (0..RANKS).map(|rank| Status::from_slot(&board.slot(rank))).collect();
    assert!(explain(&statuses, &statuses).contains("rank"));
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let parsers = [pmi, process_mapping, parameter_file, device_file, hosts, hang_board];
    if let Some((which, rest)) = bytes.split_first() {
        parsers[usize::from(*which) % parsers.len()](rest);
    }
});
