//! How much of a message each rail gets at a time.

/// A message is not cut into chunks smaller than this in order to use more rails.
const LEAST_STRIPE: usize = 32 << 10;

/// The chunk of the fastest rail, with which one round over all `bandwidths` moves `len` bytes.
pub(super) fn longest_chunk(len: usize, bandwidths: impl Iterator<Item = u32> + Clone) -> usize {
    let (fastest, sum) = (bandwidths.clone().max().unwrap_or(0).max(1), bandwidths.map(u128::from).sum::<u128>());
    ((len as u128 * u128::from(fastest)).div_ceil(sum.max(fastest.into())) as usize).max(LEAST_STRIPE)
}

/// The chunk of another rail, which takes as long.
pub(super) fn chunk_for(longest: usize, bandwidth: u32, fastest: u32) -> usize {
    let share = (longest as u128 * u128::from(bandwidth)).div_ceil(fastest.max(1).into()) as usize;
    share.max(longest / 16).max(1).min(longest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rails_get_shares_by_their_speed() {
        let chunks = |len, speeds: [u32; 2]| {
            speeds.map(|speed| chunk_for(longest_chunk(len, speeds.into_iter()), speed, speeds[0]) >> 10)
        };
        assert_eq!(chunks(900 << 10, [25_000, 12_500]), [600, 300]);
        assert_eq!(chunks(900 << 10, [1000, 1000]), [450, 450]);
        assert_eq!(chunks(20 << 10, [1000, 1000]), [32, 32]);
    }
}
