//! The plan, on the made-up surveys of `adapters/surveys`.

use std::collections::BTreeMap;
use std::time::Duration;

use super::*;

const ALONE: Seat = Seat::new(0, 1, None);

fn plan_with(survey: &str, seat: Seat, options: &[(&str, &str)], file: &str) -> Plan {
    let text = std::fs::read_to_string(format!("{}/../adapters/surveys/{survey}.json", env!("CARGO_MANIFEST_DIR")));
    let (host, devices): (_, Vec<_>) = railmpi_adapters::load(&text.unwrap(), "verbs").unwrap();
    let mut settings = Settings::default();
    for (name, value) in options {
        settings
            .set(params::ALL.iter().find(|param| param.name == format!("btl_verbs_{name}")).unwrap(), value)
            .unwrap();
    }
    plan(
        &host,
        &devices,
        &[DeviceFile::parse("site", file.as_bytes()).unwrap(), DeviceFile::built_in()],
        &settings,
        seat,
    )
}

fn plan_of(survey: &str, seat: Seat) -> Plan {
    plan_with(survey, seat, &[], "")
}

fn only_port(survey: &str) -> Port {
    let mut plan = plan_of(survey, ALONE);
    assert!(plan.ports.len() == 1 && plan.refusals.is_empty() && plan.warnings.is_empty(), "{plan:?}");
    plan.ports.remove(0)
}

fn devices(plan: &Plan, role: Role) -> Vec<&str> {
    plan.ports.iter().filter(|port| port.role == role).map(|port| port.device.as_str()).collect()
}

#[test]
fn a_management_port_is_only_a_spare_even_for_a_rank_beside_it() {
    let plan = plan_of("connectx6-and-management", Seat::new(0, 128, Some(0)));
    assert_eq!((devices(&plan, Role::Open), devices(&plan, Role::Spare)), (vec!["mlx5_2"], vec!["mlx5_0"]));
    assert!(plan.refusals.is_empty(), "a port with no cable is no cause for a warning");
}

#[test]
fn ranks_open_two_near_ports_and_spread_over_all_however_they_are_mapped() {
    let mappings: [fn(u32) -> u32; 2] = [|rank| rank / 64, |rank| rank % 2];
    for node_of in mappings {
        let mut users = BTreeMap::new();
        for rank in 0..128 {
            let plan = plan_of("eight-connectx7", Seat::new(rank, 128, Some(node_of(rank))));
            assert_eq!(plan.ports.len(), 2);
            for port in plan.ports {
                assert_eq!((port.role, port.caps.numa_node), (Role::Open, Some(node_of(rank))));
                *users.entry(port.device).or_insert(0) += 1;
            }
        }
        assert_eq!(Vec::from_iter(users.into_values()), [32; 8]);
    }
}

#[test]
fn on_isolated_rails_every_rank_can_call_every_other() {
    let plans = Vec::from_iter((0..8).map(|rank| plan_of("eight-isolated-rails", Seat::new(rank, 8, Some(rank / 4)))));
    for plan in &plans {
        assert_eq!((devices(plan, Role::Open).len(), devices(plan, Role::OnDemand).len()), (2, 6));
        let mut callable = plans.iter().flat_map(|peer| &peer.ports).filter(|port| port.role == Role::Open);
        assert!(callable.all(|theirs| plan.ports.iter().any(|ours| ours.caps.subnet == theirs.caps.subnet)));
    }
}

#[test]
fn all_ports_that_the_user_names_are_opened() {
    let plan = plan_with("eight-connectx7", ALONE, &[("if_include", "mlx5_0, mlx5_3:1,mlx5_7")], "");
    assert_eq!(devices(&plan, Role::Open), ["mlx5_0", "mlx5_3", "mlx5_7"]);
}

#[test]
fn roce_v2_may_be_routed_and_takes_the_class_of_its_port() {
    let port = only_port("roce-subnet-per-rack");
    assert!(port.caps.features.contains(Features::ROUTED) && port.checks_routes);
    assert_eq!((port.path.gid_index, port.path.traffic_class), (3, 162));
    assert_eq!(["broadcom", "arm"].map(|survey| only_port(survey).path.traffic_class), [106, 0]);
    let told =
        plan_with("roce-subnet-per-rack", ALONE, &[("traffic_class", "0"), ("routed", "no")], "").ports.remove(0);
    assert!(told.path.traffic_class == 0 && !told.caps.features.contains(Features::ROUTED));
}

#[test]
fn a_device_file_cannot_force_rings() {
    let rings = |survey, word| {
        plan_with(survey, ALONE, &[], &format!("[a]\nvendor_id=0\nuse_eager_rdma={word}")).ports[0].rings
    };
    assert_eq!(
        [rings("arm", "yes"), rings("bonded", "yes"), rings("bonded", "no")],
        [Rings::Never, Rings::IfInOrder, Rings::Never]
    );
}

#[test]
fn a_full_membership_is_taken_before_a_limited_one() {
    assert_eq!(only_port("limited-partition").path.partition_index, 2);
    let index = |key| plan_with("limited-partition", ALONE, &[("pkey", key)], "").ports[0].path.partition_index;
    assert_eq!([index("0x12"), index("0xffff")], [2, 0]);
}

#[test]
fn a_container_stays_within_its_memlock_limit_and_says_so() {
    let plan = plan_of("virtual-functions", Seat::new(0, 32, Some(0)));
    assert_eq!(devices(&plan, Role::Open), ["mlx5_1", "mlx5_2"]);
    assert!(plan.ports.iter().all(|port| port.path.always_global && port.sizes.connections >= 2));
    assert!(plan.ports.iter().map(|port| port.sizes.pinned()).sum::<usize>() <= 4 << 20);
    assert!(matches!(&plan.warnings[..], [warning] if warning.contains("8192 KiB") && warning.contains("ulimit -l")));
    assert!(plan.refusals.is_empty(), "the physical function is not the container's");
}

#[test]
fn a_bond_is_one_port_and_its_virtual_function_is_left_to_guests() {
    assert_eq!(only_port("bonded").gid.interface.as_deref(), Some("bond0"));
}

#[test]
fn adapters_with_no_shared_receive_queue_and_iwarp_get_buffers_for_each_connection() {
    let [e810, chelsio, broadcom] = ["e810", "chelsio", "broadcom"].map(only_port);
    assert_eq!([&e810, &chelsio, &broadcom].map(|port| port.sizes.shared_receives), [None, None, Some(768)]);
    assert!(
        chelsio.is_iwarp() && chelsio.rings == Rings::Never && !chelsio.caps.features.contains(Features::CONFIRMED_PUT)
    );
    let full_host = plan_of("e810", Seat::new(0, 128, None)).ports[0].sizes;
    assert!(full_host.connections > 0 && 128 * (full_host.connections + 1) <= 4092);
}

#[test]
fn verbs_yields_to_adapters_that_are_built_for_libfabric() {
    assert_eq!(["omni-path", "slingshot", "arm"].map(|survey| only_port(survey).caps.priority), [400, 400, 600]);
    for plan in ["efa", "usnic"].map(|survey| plan_of(survey, ALONE)) {
        assert!(plan.ports.is_empty() && plan.refusals.is_empty() && plan.inventory.contains("ofi"), "{plan:?}");
    }
}

#[test]
fn a_port_that_is_down_is_named_if_nothing_else_serves() {
    let plan = plan_with("connectx6-and-management", ALONE, &[("if_include", "mlx5_1")], "");
    assert!(matches!(&plan.refusals[..], [refusal] if refusal.starts_with("mlx5_1:1: its link is down")));
}

#[test]
fn a_flush_needs_a_get_wherever_a_host_has_a_second_adapter() {
    let is_delivered = |survey| {
        let plan = plan_with(survey, ALONE, &[("if_include", "mlx5_0,cxgb4_0")], "");
        plan.ports[0].caps.features.contains(Features::DELIVERED_PUT)
    };
    assert_eq!(["arm", "eight-connectx7", "chelsio"].map(is_delivered), [true, false, false]);
}

#[test]
fn a_path_outlasts_a_reroute() {
    assert!(only_port("arm").path.patience() > Duration::from_secs(14));
}

/// These are the figures of `docs/verbs.md`. No size depends on the number of hosts.
#[test]
fn a_rank_of_a_full_host_has_bounded_queue_pairs_and_pinned_bytes() {
    let totals = |survey| {
        let ports = plan_of(survey, Seat::new(0, 128, Some(0))).ports;
        let open = ports.iter().filter(|port| port.role != Role::OnDemand);
        let (pairs, bytes) =
            open.fold((0, 0), |sum, port| (sum.0 + port.sizes.connections + 1, sum.1 + port.sizes.pinned()));
        (pairs, bytes.div_ceil(1 << 20))
    };
    let surveys = ["arm", "connectx6-and-management", "eight-connectx7", "e810", "virtual-functions"];
    assert_eq!(surveys.map(totals), [(129, 27), (162, 34), (258, 55), (16, 14), (18, 4)]);
}
