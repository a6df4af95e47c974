//! Messages whose lengths their receivers do not know, and which may be for ranks beyond those.
//!
//! A *parcel* is some bytes with their first sender and their last receiver. A *packet* is parcels in a row, and
//! travels as its length and then its bytes.

use railmpi_datatype::Buffer;

use crate::partition::doublings;
use crate::team::Team;
use crate::{Channel, Error};

const WORD: usize = size_of::<u32>();
/// The longest packet. It bounds what a rank that is in another call can make this one allocate.
const MOST_BYTES: usize = 1 << 30;

#[derive(Clone, Copy)]
pub(crate) struct Parcel<'a> {
    pub from: usize,
    pub to: usize,
    pub bytes: &'a [u8],
}

#[derive(Clone, Default)]
pub(crate) struct Packet(Vec<u8>);

impl Packet {
    pub fn push(&mut self, Parcel { from, to, bytes }: Parcel<'_>) {
        self.0.extend([from, to, bytes.len()].into_iter().flat_map(|word| (word as u32).to_ne_bytes()));
        self.0.extend_from_slice(bytes);
    }

    pub fn push_block(&mut self, from: usize, to: usize, block: &Buffer) {
        match block.as_bytes() {
            Some(bytes) => self.push(Parcel { from, to, bytes }),
            None => self.push(Parcel { from, to, bytes: &block.to_vec() }),
        }
    }

    pub fn append(&mut self, mut other: Self) {
        self.0.append(&mut other.0);
    }

    /// Its parcels, up to the first that is malformed or names a rank from `ranks` on.
    pub fn parcels(&self, ranks: usize) -> impl Iterator<Item = Parcel<'_>> {
        let mut rest = &self.0[..];
        std::iter::from_fn(move || {
            let mut word = || Some(u32::from_ne_bytes(rest.split_off(..WORD)?.try_into().ok()?) as usize);
            let (from, to, len) = (word()?, word()?, word()?);
            Some(Parcel { from, to, bytes: rest.split_off(..len)? }).filter(|_| from.max(to) < ranks)
        })
    }

    /// Sorts its parcels into so many packets.
    pub fn sort(&self, ranks: usize, count: usize, choose: impl Fn(Parcel<'_>) -> usize) -> Vec<Self> {
        let mut packets = vec![Self::default(); count];
        for parcel in self.parcels(ranks) {
            packets.get_mut(choose(parcel)).into_iter().for_each(|packet| packet.push(parcel));
        }
        packets
    }
}

impl<C: Channel> Team<'_, C> {
    /// Sends packets, and gives the parcels of one packet from each of `sources`. This rank may be on both lists.
    pub async fn swap_packets(&mut self, sends: Vec<(usize, Packet)>, sources: &[usize]) -> Packet {
        let (own, sends): (Vec<_>, Vec<_>) = sends.into_iter().partition(|(to, _)| self.is_me(*to));
        let sources: Vec<usize> = sources.iter().copied().filter(|&from| !self.is_me(from)).collect();
        let pool = &self.channel.tuning().pool;
        let outgoing = pool.take(sends.iter().map(|(_, packet)| WORD + packet.0.len()).sum());
        let lens = pool.take(WORD * sources.len());
        lens.all().clear();
        let (mut sending, mut end) = (Vec::new(), 0);
        for (to, Packet(bytes)) in sends {
            if bytes.len() > MOST_BYTES {
                self.note(Err(Error::Truncated));
            }
            for part in [&(bytes.len() as u32).to_ne_bytes(), &bytes[..]].into_iter().filter(|part| !part.is_empty()) {
                outgoing.slice(end, part.len()).unpack(0, part);
                sending.push(self.start_send(to, outgoing.slice(end, part.len())));
                end += part.len();
            }
        }
        let len_at = |index: usize| lens.slice(WORD * index, WORD);
        let receiving: Vec<_> = sources.iter().zip(0..).map(|(&from, k)| self.start_recv(from, len_at(k))).collect();
        self.wait(receiving).await;
        let words = lens.all().to_vec();
        let lens = words.as_chunks().0.iter().map(|word| MOST_BYTES.min(u32::from_ne_bytes(*word) as usize));
        let (incoming, mut receiving, mut end) = (pool.take(lens.clone().sum()), Vec::new(), 0);
        incoming.all().clear();
        for (&from, len) in sources.iter().zip(lens).filter(|(_, len)| *len != 0) {
            receiving.push(self.start_recv(from, incoming.slice(end, len)));
            end += len;
        }
        self.wait(receiving.into_iter().chain(sending)).await;
        let mut arrived = Packet(incoming.all().to_vec());
        own.into_iter().for_each(|(_, packet)| arrived.append(packet));
        arrived
    }

    /// What receiving these bytes would do.
    pub fn deliver(&mut self, bytes: &[u8], into: &Buffer) {
        if bytes.len() > into.len() {
            self.note(Err(Error::Truncated));
        }
        into.unpack(0, &bytes[..bytes.len().min(into.len())]);
        self.make_up(into, bytes.len());
    }
}

/// Takes bytes to any ranks, which need not expect them, in as many steps as the size has bits. Gives what has come
/// for this rank, by sender and then in the order of sending.
pub async fn route<C: Channel>(channel: &C, sends: &[(usize, &[u8])]) -> Result<Vec<(usize, Vec<u8>)>, Error> {
    let (team, mut held) = (&mut Team::new(channel), Packet::default());
    let (me, size) = (team.rank, team.size);
    sends.iter().for_each(|&(to, bytes)| held.push(Parcel { from: me, to, bytes }));
    for bit in doublings(size) {
        let mut parts = held.sort(size, 2, |parcel| usize::from(((parcel.to + size - me) % size) & bit != 0));
        let (leaving, from) = (parts.remove(1), [team.behind(bit)]);
        held = parts.remove(0);
        held.append(team.swap_packets(vec![(team.ahead(bit), leaving)], &from).await);
    }
    let mut arrived: Vec<_> = held.parcels(size).map(|parcel| (parcel.from, parcel.bytes.to_vec())).collect();
    arrived.sort_by_key(|(from, _)| *from);
    team.outcome().map(|()| arrived)
}
