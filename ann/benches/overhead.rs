//! `embed` against a direct call of Arm NN's `EnqueueWorkload`, on the same file.

use std::hint::black_box;
use std::time::Instant;

use ann::{Backend, Network, NetworkOptions, Runtime, RuntimeOptions};
use ann_fixtures::{Convolution, Direct};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let runtime = Runtime::new(RuntimeOptions::default().backends([Backend::CpuRef]))?;
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("network.armnn");
    for (side, pairs) in [(4, 10_000), (16, 2_000), (64, 200)] {
        let fixture = Convolution::new(side, side, 1);
        fixture.write_armnn(&path);
        let input = fixture.input(2);
        let mut network = Network::load(&runtime, &path, NetworkOptions::default())?;
        let mut direct = Direct::load(&path);
        let mut output = network.embed(input.view())?;
        let values = input.as_slice().expect("a standard layout");

        let mut time = |wrapped: bool| {
            let start = Instant::now();
            if wrapped {
                black_box(network.embed(input.view()).expect("it ran before"));
            } else {
                direct.run(values, output.as_slice_mut().expect("a standard layout"));
            }
            start.elapsed().as_secs_f64()
        };
        // Neighbouring calls share the machine's noise, and each side goes first in half the pairs.
        let mut times: Vec<_> = (0..pairs)
            .map(|pair| {
                let wrapped_first = pair % 2 == 0;
                let (first, second) = (time(wrapped_first), time(!wrapped_first));
                if wrapped_first { (first / second, second) } else { (second / first, first) }
            })
            .collect();
        times.sort_by(|a, b| a.0.total_cmp(&b.0));
        let (ratio, seconds) = times[pairs / 2];
        println!("{side}x{side}x3: direct {:.0} µs, embed / direct {ratio:.4}", seconds * 1e6);
    }
    Ok(())
}
