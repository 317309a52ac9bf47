//! The minima that a search of one codebook takes, with those that repeat taken once.

use std::cmp::Reverse;

/// Slots for the errors of low halves and the minima that are shared. They fit the first cache.
pub const SLOTS: usize = 1 << u8::BITS;
/// A shared minimum has to be stored, so it pays only if this many high halves use it.
const LEAST_SHARERS: u32 = 3;

pub struct SearchTable {
    pub half_keys: Vec<u32>,
    /// Pairs of slots. Their minima fill the slots after those of the low halves.
    pub shared: Vec<[u8; 2]>,
    pub highs: Vec<High>,
    index_by_key: Vec<u16>,
}

/// The points that have one high half.
pub struct High {
    pub key: u32,
    pub quarters: [u8; 2],
    /// Slots that together cover their low halves.
    pub slots: Vec<u8>,
}

impl SearchTable {
    /// Takes a codebook's members, the key of each half-point, and the key of each point.
    pub fn new(members: &[u128], half_keys: Vec<u32>, keys: impl Iterator<Item = u16>) -> Self {
        let halves = 0..members.len();
        let users_of = |low: usize| {
            let bit = |high: usize| (members[high] >> low & 1) << high;
            halves.clone().map(bit).sum()
        };
        let mut users: Vec<u128> = halves.clone().map(users_of).collect();
        let shared = share_minima(&mut users);

        let side = halves.len().isqrt();
        let high = |high: usize| High {
            key: half_keys[high] << 8,
            quarters: [(high % side) as u8, (high / side) as u8],
            slots: (0..users.len())
                .filter(|&slot| users[slot] >> high & 1 == 1)
                .map(|slot| slot as u8)
                .collect(),
        };
        let mut highs: Vec<High> = halves.map(high).collect();
        highs.retain(|high| !high.slots.is_empty());
        // Loops of one length in a row are easier on the branch predictor.
        highs.sort_by_key(|high| high.slots.len());

        let mut index_by_key = vec![0; 1 << u16::BITS];
        for (index, key) in keys.enumerate() {
            index_by_key[usize::from(key)] = index as u16;
        }
        Self {
            half_keys,
            shared,
            highs,
            index_by_key,
        }
    }

    pub fn index_of(&self, key: u32) -> u16 {
        self.index_by_key[key as usize]
    }
}

/// Again and again, gives a slot of its own to the pair of slots that most high halves use together.
/// `users` has a bit for each high half that uses a slot.
fn share_minima(users: &mut Vec<u128>) -> Vec<[u8; 2]> {
    let mut shared = Vec::new();
    while users.len() < SLOTS {
        let mut busiest: Vec<(u32, usize)> =
            users.iter().map(|u| u.count_ones()).zip(0..).collect();
        busiest.sort_by_key(|&(count, _)| Reverse(count));
        let (mut most, mut pair) = (LEAST_SHARERS - 1, None);
        for (rank, &(count, first)) in busiest.iter().enumerate() {
            if count <= most {
                break;
            }
            for &(_, second) in &busiest[..rank] {
                let sharers = (users[first] & users[second]).count_ones();
                if sharers > most {
                    (most, pair) = (sharers, Some([first, second]));
                }
            }
        }
        let Some([first, second]) = pair else { break };
        let sharers = users[first] & users[second];
        users[first] ^= sharers;
        users[second] ^= sharers;
        users.push(sharers);
        shared.push([first as u8, second as u8]);
    }
    shared
}
