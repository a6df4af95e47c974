//! Gathering and scattering along a tree that knows the hosts: binomial within each, and then among their leaders.
//!
//! Short blocks go along it as [parcels](crate::parcel). A block for which no parcel comes goes straight between its two
//! ranks, so only its sender needs to know which way it takes.

use std::ops::Range;

use railmpi_datatype::Buffer;

use crate::parcel::Packet;
use crate::partition::Tree;
use crate::table::relayed_block_bytes;
use crate::team::Team;
use crate::{Channel, Placement};

/// One rank's place in the tree.
struct Relay<'a> {
    placement: &'a Placement,
    host: usize,
    /// The tree of this host's ranks, and that of the hosts if this rank leads its own.
    near: Tree,
    far: Option<Tree>,
    root: usize,
}

impl<'a> Relay<'a> {
    fn new<C: Channel>(team: &Team<'a, C>, root: usize) -> Self {
        let placement = team.channel.placement();
        let (host, leader) = (placement.host_of(team.rank), placement.local_index(root).unwrap_or(0));
        let near = Tree::new(placement.local_rank(), placement.local_ranks().len(), leader);
        let far = (near.node == 0).then(|| Tree::new(host, placement.hosts(), placement.host_of(root)));
        Self { placement, host, near, far, root }
    }

    fn parent(&self) -> Option<usize> {
        match self.far {
            Some(far) => far.parent().map(|host| self.placement.leader(host, self.root)),
            None => self.near.parent().map(|index| self.placement.local(index)),
        }
    }

    /// Each child's rank, and whether its nodes are hosts, with those nodes.
    fn children(&self) -> impl Iterator<Item = (usize, bool, Range<usize>)> {
        let far = self.far.into_iter().flat_map(|far| far.children().rev());
        far.map(|(host, nodes)| (self.placement.leader(host, self.root), true, nodes))
            .chain(self.near.children().rev().map(|(index, nodes)| (self.placement.local(index), false, nodes)))
    }

    /// Whether a rank's node is a host, and that node.
    fn node_of(&self, rank: usize) -> Option<(bool, usize)> {
        match self.placement.host_of(rank) {
            host if host == self.host => Some((false, self.near.node_of(self.placement.local_index(rank)?))),
            host => Some((true, self.far?.node_of(host))),
        }
    }
}

/// Brings every rank's block that is short to the root, where it gives their parcels. It also says whether this rank's
/// has gone that way.
pub(crate) async fn collect<C: Channel>(team: &mut Team<'_, C>, block: Option<&Buffer>, root: usize) -> (Packet, bool) {
    let relay = Relay::new(team, root);
    let children: Vec<usize> = relay.children().map(|(child, ..)| child).collect();
    let mut packet = team.swap_packets(Vec::new(), &children).await;
    let short = block.filter(|block| block.len() <= relayed_block_bytes(team.size));
    short.into_iter().for_each(|block| packet.push_block(team.rank, 0, block));
    if let Some(parent) = relay.parent() {
        packet = team.swap_packets(vec![(parent, packet)], &[]).await;
    }
    (packet, short.is_some())
}

/// The root's part after that: it takes the parcels, and receives the blocks of the other members.
pub(crate) async fn receive_rest<C: Channel>(team: &mut Team<'_, C>, packet: &Packet, block: impl Fn(usize) -> Buffer) {
    let mut is_due: Vec<bool> = (0..team.size).map(|from| !team.is_me(from)).collect();
    for parcel in packet.parcels(team.size) {
        team.deliver(parcel.bytes, &block(parcel.from));
        is_due[parcel.from] = false;
    }
    let receiving: Vec<_> =
        (0..team.size).filter(|&from| is_due[from]).map(|from| team.start_recv(from, block(from))).collect();
    team.wait(receiving).await;
}

/// The root's short blocks as parcels, and the members whose blocks are long.
pub(crate) fn wrap<C: Channel>(team: &Team<'_, C>, block: impl Fn(usize) -> Buffer) -> (Packet, Vec<usize>) {
    let (mut packet, mut long) = (Packet::default(), Vec::new());
    for to in (0..team.size).filter(|&to| !team.is_me(to)) {
        match block(to) {
            block if block.len() <= relayed_block_bytes(team.size) => packet.push_block(0, to, &block),
            _ => long.push(to),
        }
    }
    (packet, long)
}

/// Brings the root's parcels to their ranks, and says whether there was one for this rank's `block`.
pub(crate) async fn deal<C: Channel>(team: &mut Team<'_, C>, mut packet: Packet, block: &Buffer, root: usize) -> bool {
    let (relay, me) = (Relay::new(team, root), team.rank);
    if let Some(parent) = relay.parent() {
        packet = team.swap_packets(Vec::new(), &[parent]).await;
    }
    let children: Vec<_> = relay.children().collect();
    let way_to = |rank| {
        let (is_host, node) = relay.node_of(rank)?;
        children.iter().position(|(_, are_hosts, nodes)| *are_hosts == is_host && nodes.contains(&node))
    };
    let packets = packet.sort(team.size, children.len(), |parcel| way_to(parcel.to).unwrap_or(usize::MAX));
    team.swap_packets(children.iter().map(|(child, ..)| *child).zip(packets).collect(), &[]).await;
    let mine = packet.parcels(team.size).find(|parcel| parcel.to == me);
    mine.inspect(|parcel| team.deliver(parcel.bytes, block)).is_some()
}
