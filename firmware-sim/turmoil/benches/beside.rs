//! The same ping-pong in both simulators: `cargo bench --manifest-path firmware-sim/turmoil/Cargo.toml`.

#[path = "../../benches/speed/ping_pong.rs"]
mod ping_pong;

use std::time::Duration;
use turmoil::net::UdpSocket;

const ROUND_TRIPS: u64 = 200_000;

/// At its fastest: datagrams, and no latency, so that no tick is spent waiting.
fn in_turmoil() {
    let mut builder = turmoil::Builder::new();
    builder.min_message_latency(Duration::ZERO).max_message_latency(Duration::ZERO);
    let mut simulation = builder.simulation_duration(Duration::from_secs(86_400)).build();
    simulation.host("server", || async {
        let (socket, mut number) = (UdpSocket::bind(("0.0.0.0", 1)).await?, [0; 8]);
        loop {
            let (_, client) = socket.recv_from(&mut number).await?;
            socket.send_to(&number, client).await?;
        }
    });
    simulation.client("client", async {
        let (socket, mut answer) = (UdpSocket::bind(("0.0.0.0", 1)).await?, [0; 8]);
        let server = (turmoil::lookup("server"), 1);
        for number in 1..=ROUND_TRIPS {
            socket.send_to(&number.to_le_bytes(), server).await?;
            socket.recv_from(&mut answer).await?;
            assert_eq!(u64::from_le_bytes(answer), number);
        }
        Ok(())
    });
    simulation.run().unwrap();
}

fn in_amring() {
    amring_sim::Simulation::new(2).run(|endpoint| ping_pong::ping_pong(endpoint, ROUND_TRIPS)).unwrap();
}

fn main() {
    let ours = ping_pong::rate("amring-sim", 2 * ROUND_TRIPS, in_amring);
    let theirs = ping_pong::rate("turmoil", 2 * ROUND_TRIPS, in_turmoil);
    println!("amring-sim is {:.1} times as fast", ours / theirs);
}
