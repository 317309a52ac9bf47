//! Takes one candidate from each list, for the least loss within a size: a knapsack problem.

#[derive(Clone, Copy)]
pub struct Candidate {
    pub bytes: u64,
    pub loss: f64,
}

/// Sizes are counted in this many parts of the spare room.
const UNITS: u64 = 1 << 15;

/// The index of each list's candidate. A list begins with its smallest, and those fit `room` together.
pub fn allocate(lists: &[Vec<Candidate>], room: u64) -> Vec<usize> {
    let spare = room
        - lists
            .iter()
            .map(|candidates| candidates[0].bytes)
            .sum::<u64>();
    let unit = spare.div_ceil(UNITS).max(1);
    let units = |candidates: &[Candidate], index: usize| {
        (candidates[index].bytes - candidates[0].bytes).div_ceil(unit) as usize
    };

    // For each amount of room: the least loss of the lists so far, and each list's last choice.
    let mut least = vec![0.0; (spare / unit) as usize + 1];
    let mut choices = Vec::new();
    for candidates in lists {
        let (mut next, mut choice) = (vec![f64::INFINITY; least.len()], vec![0u8; least.len()]);
        for (index, candidate) in candidates.iter().enumerate() {
            for (room, before) in (units(candidates, index)..least.len()).zip(&least) {
                if before + candidate.loss < next[room] {
                    (next[room], choice[room]) = (before + candidate.loss, index as u8);
                }
            }
        }
        least = next;
        choices.push(choice);
    }
    let (mut left, mut chosen) = (least.len() - 1, vec![0; lists.len()]);
    for (list, candidates) in lists.iter().enumerate().rev() {
        chosen[list] = choices[list][left].into();
        left -= units(candidates, chosen[list]);
    }
    fill(lists, room, &mut chosen);
    chosen
}

/// Spends the bytes that rounding to units left over, where each gains the most.
fn fill(lists: &[Vec<Candidate>], room: u64, chosen: &mut [usize]) {
    loop {
        let current = |list: usize| lists[list][chosen[list]];
        let left = room
            - (0..lists.len())
                .map(|list| current(list).bytes)
                .sum::<u64>();
        let all = (0..lists.len())
            .flat_map(|list| (0..lists[list].len()).map(move |index| (list, index)));
        let upgrades = all.filter_map(|(list, index)| {
            let (now, candidate) = (current(list), lists[list][index]);
            let extra = candidate.bytes.saturating_sub(now.bytes);
            (candidate.loss < now.loss && extra <= left)
                .then(|| ((now.loss - candidate.loss) / extra as f64, list, index))
        });
        match upgrades.max_by(|a, b| a.0.total_cmp(&b.0)) {
            Some((_, list, index)) => chosen[list] = index,
            None => return,
        }
    }
}
