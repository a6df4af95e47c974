//! Which ports become rails, what they are told, and the bare ping-pong on them.

use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use railmpi_btl_api::{Scope, Setup};
use railmpi_btl_verbs::{PLUGIN, baseline};

use crate::pair::{Options, Pair, open, open_all, process, settings, turn};

fn ports(options: Options<'_>) -> Result<Vec<String>, String> {
    let rails = open_all(process(0), options).map_err(|error| error.to_string())?;
    Ok(rails.iter().map(|rail| rail.caps().port.clone()).collect())
}

#[test]
fn ports_are_chosen_by_name_and_a_bad_choice_says_what_there_is() {
    let _turn = turn();
    let all = ports(&[("max_ports", "64")]).unwrap();
    assert_eq!(ports(&[("if_include", &all[0])]).unwrap(), all[..1]);
    assert_eq!(ports(&[("if_exclude", &all[0]), ("max_ports", "64")]).unwrap_or_default(), all[1..]);
    assert!(ports(&[("if_include", "none")]).unwrap_err().contains(&all[0]));
    assert!(ports(&[("gid_index", "200")]).unwrap_err().contains("btl_verbs_gid_index"));
    assert!(ports(&[("pkey", "0x1234")]).unwrap_err().contains("partition 0x1234"));
}

#[test]
fn a_job_on_one_host_gets_verbs_only_by_asking() {
    let settings = settings(&[]);
    let mut setup = Setup::new(process(0), &settings, Scope::Host);
    setup.requested = false;
    assert!((PLUGIN.open)(&setup).is_err());
}

#[test]
fn ranks_with_different_buffers_are_refused_by_name() {
    let _turn = turn();
    let other = open(process(1), &[("eager_limit", "4K")]);
    let error = open(process(0), &[]).connect(process(1), other.address()).unwrap_err();
    assert!(error.to_string().contains("btl_verbs_eager_limit"), "{error}");
}

#[test]
fn a_device_file_tunes_one_side_and_the_other_follows() {
    let _turn = turn();
    let files = ["mtu = 512\r\nmax_inline_data = 0", "max_inline_data = 4096"].map(|fields| {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, format!("\u{feff}[any]\r\nVendor_ID = 0\r\nuse_eager_rdma = 1\r\n{fields}")).unwrap();
        file
    });
    let options = files.each_ref().map(|file| [("device_param_files", file.path().to_str().unwrap())]);
    let mut pair = Pair::new([&options[0], &options[1]]);
    pair.stream(500);
}

#[test]
fn the_baseline_gives_both_sides_a_time_or_an_error() {
    let _turn = turn();
    let play = |options: Options<'_>, give: Sender<Vec<u8>>, take: Receiver<Vec<u8>>| {
        baseline::ping_pong(&settings(options), 200, |bytes| {
            give.send(bytes.into()).unwrap();
            take.recv_timeout(Duration::from_secs(60)).unwrap()
        })
    };
    for options in [&[][..], &[("if_include", "none")]] {
        let ((give, taken), (given, take)) = (channel(), channel());
        let times = std::thread::scope(|scope| {
            let other = scope.spawn(|| play(options, given, taken));
            [play(&[], give, take), other.join().unwrap()]
        });
        assert_eq!(times.map(|time| time.is_ok_and(|time| !time.is_zero())), [options.is_empty(); 2]);
    }
}
