//! Heat spreading over a ring of strips. Each step, a rank puts its two edge columns into its neighbours'
//! segments with a strided put, and raises a flag behind a fence.

use amring::{Atomic, Endpoint, Error, Stride};

const ROWS: usize = 64;
/// Each rank's own columns. Its strip has one more on each side, for the halo.
const COLUMNS: usize = 32;
const STEPS: u64 = 200;
const COLUMN_BYTES: u64 = 8 * ROWS as u64;

fn start(row: usize, column: usize) -> f64 {
    ((row * 31 + column * 17) % 101) as f64
}

/// One step for all but the outer columns. The rows wrap around.
fn relax(grid: &[f64]) -> Vec<f64> {
    let (width, len) = (grid.len() / ROWS, grid.len());
    let is_halo = |at: usize| [0, width - 1].contains(&(at % width));
    let mean = |at: usize| {
        (grid[at - 1] + grid[at + 1] + grid[(at + width) % len] + grid[(at + len - width) % len]) / 4.0
    };
    (0..len).map(|at| if is_halo(at) { 0.0 } else { mean(at) }).collect()
}

fn grid(first: usize, columns: usize) -> Vec<f64> {
    (0..ROWS * (columns + 2))
        .map(|at| start(at / (columns + 2), (first + at % (columns + 2)).saturating_sub(1)))
        .collect()
}

fn rank(endpoint: &mut Endpoint) -> Result<(), Error> {
    // Two flags, and then two columns for even steps and two for odd: a neighbour is at most a step ahead.
    let own = endpoint.attach(16 + 4 * COLUMN_BYTES as usize)?;
    let inbox = |side: u64, step: u64| 16 + (2 * (step % 2) + side) * COLUMN_BYTES;
    let stride =
        Stride { block_bytes: 8, count: ROWS as u64, local_bytes: 8 * (COLUMNS as u64 + 2), remote_bytes: 8 };
    let first = endpoint.rank().index() * COLUMNS;
    let mut strip = grid(first, COLUMNS);
    for step in 1..=STEPS {
        for (side, distance, edge) in [(1, -1, 1), (0, 1, COLUMNS)] {
            let theirs = endpoint.segment(endpoint.neighbour(distance));
            endpoint.put_strided(theirs.at(inbox(side, step)), &strip[edge..], stride)?;
            endpoint.fence(theirs.rank())?;
            endpoint.atomic(theirs.at(8 * side), Atomic::Swap(step))?;
        }
        for (side, halo) in [(0, 0), (1, COLUMNS + 1)] {
            endpoint.wait_until(|endpoint| {
                endpoint.atomic(own.at(8 * side), Atomic::Get).is_ok_and(|flag: u64| flag >= step)
            })?;
            endpoint.get_strided(own.at(inbox(side, step)), &mut strip[halo..], stride)?;
        }
        strip = relax(&strip);
    }

    // The same steps on the whole grid, alone, give the very same bits.
    let columns = endpoint.size() as usize * COLUMNS;
    let mut whole = grid(0, columns);
    for _ in 0..STEPS {
        whole.chunks_mut(columns + 2).for_each(|row| (row[0], row[columns + 1]) = (row[columns], row[1]));
        whole = relax(&whole);
    }
    let mut rows = strip.chunks(COLUMNS + 2).zip(whole.chunks(columns + 2));
    assert!(rows.all(|(ours, all)| ours[1..=COLUMNS] == all[first + 1..=first + COLUMNS]));
    println!("rank {} matches the serial result after {STEPS} steps", endpoint.rank());
    Ok(())
}

fn main() -> std::process::ExitCode {
    amring::run(rank)
}
