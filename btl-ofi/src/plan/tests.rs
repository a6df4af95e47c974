//! The plan, on the made-up surveys of `adapters/surveys`.

use super::*;

fn survey(name: &str) -> (Host, Vec<Facts>) {
    let text = std::fs::read_to_string(format!("{}/../adapters/surveys/{name}.json", env!("CARGO_MANIFEST_DIR")));
    railmpi_adapters::load(&text.unwrap(), "ofi").unwrap()
}

/// The fabric and domain of each rail, and its role.
fn rails(name: &str, seat: Seat) -> Vec<(String, Role)> {
    let (host, listed) = survey(name);
    let choices = choose(&host, &listed, &Settings::default(), seat, Scope::Network).unwrap();
    choices.iter().map(|it| (format!("{} {}", listed[it.index].fabric, listed[it.index].domain), it.role)).collect()
}

#[test]
fn each_adapter_is_given_its_providers_and_others_none() {
    let surveys = ["slingshot", "efa", "usnic", "omni-path", "eight-connectx7", "chelsio"];
    let found = surveys.map(|name| providers(&survey(name).0, &Settings::default()).join(","));
    assert_eq!(found, ["cxi", "efa", "usnic", "opx,psm2", "", ""]);
}

#[test]
fn only_adapters_that_can_do_so_share_receives() {
    let shares = |name, provider| variables(&survey(name).0, provider).contains(&(c"FI_OFI_RXM_USE_SRX", c"1"));
    assert!(shares("eight-connectx7", Some("verbs;ofi_rxm")) && shares("eight-connectx7", None));
    assert!(!shares("chelsio", Some("verbs;ofi_rxm")) && !shares("eight-connectx7", Some("tcp;ofi_rxm")));
}

#[test]
fn efa_is_used_through_the_fabric_that_takes_long_messages() {
    let second_socket = [0, 1].map(|rank| rails("efa", Seat::new(rank, 2, Some(1))));
    assert_eq!(second_socket, ["efa rdmap48s27-rdm", "efa rdmap64s27-rdm"].map(|name| [(name.into(), Role::Open)]));
}

#[test]
fn a_full_host_gives_each_rank_one_near_slingshot_adapter() {
    for rank in 0..128 {
        let node = rank / 32;
        assert_eq!(
            rails("slingshot", Seat::new(rank, 128, Some(node))),
            [(format!("cxi cxi{}", 3 - node), Role::Open)]
        );
    }
}

#[test]
fn a_usnic_on_another_subnet_is_opened_on_demand() {
    let roles = rails("usnic", Seat::new(1, 2, None)).into_iter().map(|(_, role)| role);
    assert_eq!(Vec::from_iter(roles), [Role::OnDemand, Role::Open]);
}

#[test]
fn omni_path_takes_its_first_provider_alone() {
    assert_eq!(rails("omni-path", Seat::new(0, 1, None)), [("OPX-100 hfi1".into(), Role::Open)]);
}

#[test]
fn tags_are_matched_unasked_only_by_a_lone_adapter() {
    let providers = ["cxi", "efa", "opx", "psm2", "usnic", "tcp;ofi_rxm"].map(Some);
    assert_eq!(providers.map(|it| asks_for_tags(Matching::IfNative, it)), [true, true, true, true, false, false]);
    let has_matcher = |name, matching| {
        let (host, listed) = survey(name);
        matcher(choose(&host, &listed, &Settings::default(), Seat::new(0, 2, None), Scope::Network).unwrap(), matching)
            .is_some()
    };
    assert!(has_matcher("omni-path", Matching::IfNative));
    assert_eq!([Matching::IfNative, Matching::Wanted].map(|matching| has_matcher("usnic", matching)), [false, true]);
}
