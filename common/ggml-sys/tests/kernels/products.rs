use fastrand::Rng;
use ggml_sys::ggml_type;
use kernels::{Format, InstructionSet, Matrix, Product, Route};

use crate::support::*;

struct Case {
    set: InstructionSet,
    format: Format,
    kind: ggml_type,
    /// Columns, rows and matrices.
    shape: [usize; 3],
    threads: usize,
}

fn cases(seed: u64, rounds: usize, mut check: impl FnMut(&mut Rng, Case)) {
    for set in sets() {
        let random = &mut Rng::with_seed(seed);
        for (format, kind) in FORMATS.into_iter().cycle().take(rounds * FORMATS.len()) {
            let block = traits(kind).blck_size.max(32) as usize;
            let most = if random.u8(..4) == 0 { 2304 } else { 512 };
            let shape = [block * random.usize(1..=most / block), random.usize(1..50), 1];
            let threads = random.usize(1..=8);
            check(random, Case { set, format, kind, shape, threads });
        }
    }
}

impl Case {
    fn weights(&self, mut fill: impl FnMut(usize) -> Vec<f32>) -> Vec<u8> {
        encode(self.kind, &fill(self.shape.iter().product()))
    }

    fn pack(&self, file: &[u8]) -> (Matrix, Vec<u8>) {
        let matrix = Matrix::new(self.set, self.format, self.shape).unwrap();
        let mut packed = vec![0; matrix.size()];
        matrix.write(&mut packed, 0, file);
        (matrix, packed)
    }

    fn multiply(&self, file: &[u8], inputs: &[f32], routes: &[Route]) -> Vec<f32> {
        let ([columns, rows, _], (matrix, packed)) = (self.shape, self.pack(file));
        let mut output = vec![f32::MAX; routes.len() * rows + 32];
        let product = Product {
            matrix,
            weights: packed.as_ptr(),
            inputs: inputs.len() / columns,
            input: &|index| inputs[index * columns..].as_ptr(),
            outputs: routes.len(),
            route: &|index| routes[index],
            output: output.as_mut_ptr(),
        };
        // SAFETY: the buffers have the sizes that the product states.
        on_team(self.threads, product.scratch_size(self.threads), |team| unsafe {
            product.run(team)
        });
        assert!(output.split_off(routes.len() * rows) == [f32::MAX; 32], "wrote past the output");
        output
    }

    /// Compares with sums in 64 bits. `noise` bounds the error, as a share of each block's largest
    /// input times the length of its weights. Rescaled weights add five deviations of their own.
    fn check(&self, file: &[u8], inputs: &[f32], routes: &[Route], noise: f64) {
        let Self { set, format, shape: shape @ [columns, rows, _], threads, .. } = *self;
        let (weights, output) = (decode(self.kind, file), self.multiply(file, inputs, routes));
        let block = 256;
        // Lengths are costly in a debug build, so each is found once.
        let measure = |values: &[f32], of: fn(&[f32]) -> f64| -> Vec<Vec<f64>> {
            values.chunks(columns).map(|row| row.chunks(block).map(of).collect()).collect()
        };
        let lengths = measure(&weights, |block| dot(block, block).sqrt());
        let peaks = measure(inputs, |block| peak(block).into());
        let rescaled = self.rescales(routes.len()).then(|| {
            let steps = measure(&weights, |block| f64::from(peak(block)) / 127.0);
            (steps, measure(inputs, |block| dot(block, block).sqrt()))
        });
        for (index, &actual) in output.iter().enumerate() {
            let Route { input, matrix } = routes[index / rows];
            let row = matrix * rows + index % rows;
            let expected = dot(&weights[row * columns..][..columns], &inputs[input * columns..]);
            let mut bound = noise * combined(&lengths[row], &peaks[input]);
            if let Some((steps, lengths)) = &rescaled {
                bound += 5.0 * 0.29 * combined(&steps[row], &lengths[input]);
            }
            assert!(
                (f64::from(actual) - expected).abs() <= bound,
                "{set:?} {format:?} {shape:?}, {} outputs, {threads} threads: \
                 value {index} is {actual}, not {expected}",
                routes.len()
            );
        }
    }

    /// Whether inputs are rounded in groups of 8 whose bytes add up to 124, and not in ggml's blocks.
    fn in_groups(&self) -> bool {
        self.format == Format::Q8_0 && Some(self.set) == InstructionSet::avx2()
    }

    /// Whether this many tokens get weights that are rounded to bytes with a common scale.
    fn rescales(&self, tokens: usize) -> bool {
        use Format::*;
        matches!(self.format, Q4_0 | Q5_0 | Q4_K | Q5_K)
            && Some(self.set) == InstructionSet::avx512()
            && tokens / self.shape[2] >= 128
    }

    /// Five standard deviations of rounding uniform inputs, or what 16-bit inputs would give.
    fn rounding(&self) -> f64 {
        match self.format {
            Format::F16 | Format::BF16 => 5e-4,
            _ if self.in_groups() => 5.0 * 0.29 * 2.8 / 124.0,
            _ => 5.0 * 0.29 / 127.0,
        }
    }

    /// Inputs that survive quantisation, and so leave a mistake nowhere to hide.
    fn whole_inputs(&self, random: &mut Rng, count: usize) -> Vec<f32> {
        if !self.in_groups() {
            let whole = |index| if index % 32 == 5 { 127.0 } else { random.i8(-127..=127).into() };
            return (0..count).map(whole).collect();
        }
        let mut inputs = vec![0.0; count];
        for group in 0..count / 8 {
            let mut bytes = [0.0; 8].map(|_: f32| f32::from(random.i8(-15..=15)));
            bytes[0] = 124.0 - bytes[1..].iter().map(|byte| byte.max(0.0)).sum::<f32>();
            random.shuffle(&mut bytes);
            let factor = [1.0, -1.0, 3.0, -7.0][random.usize(..4)];
            for (index, byte) in bytes.into_iter().enumerate() {
                inputs[group / 2 * 16 + index / 2 * 4 + group % 2 * 2 + index % 2] = factor * byte;
            }
        }
        inputs
    }
}

fn peak(values: &[f32]) -> f32 {
    values.iter().fold(0.0, |peak, value| peak.max(value.abs()))
}

/// The deviation of a sum of independent errors, each the product of two of these.
fn combined(first: &[f64], second: &[f64]) -> f64 {
    first.iter().zip(second).map(|(a, b)| (a * b).powi(2)).sum::<f64>().sqrt()
}

fn dense(random: &mut Rng) -> Vec<Route> {
    // Each instruction set changes its kernel, or how it splits the work, within these.
    let tokens = [1..2, 2..9, 9..20, 20..50, 128..136][random.usize(..5)].clone();
    (0..random.usize(tokens)).map(|input| Route { input, matrix: 0 }).collect()
}

/// Room for weights that are rounded to 12 bits.
const EXACT: f64 = 1.5e-3;

#[test]
fn ragged_products_match_the_reference() {
    cases(1, 12, |random, case| {
        let (file, routes) = (case.weights(|count| uniform(random, count)), dense(random));
        let inputs = uniform(random, routes.len() * case.shape[0]);
        case.check(&file, &inputs, &routes, case.rounding());
        case.check(&file, &case.whole_inputs(random, inputs.len()), &routes, EXACT);
    });
}

#[test]
fn a_long_prompt_sees_each_weight_more_finely_than_the_file_has_it() {
    cases(9, 4, |random, mut case| {
        case.shape[0] = case.shape[0].min(512);
        let [columns, rows, _] = case.shape;
        let file = case.weights(|count| {
            let outlier = [1.0, 3.0, 100.0][random.usize(..3)];
            let size = |_| (1.0 + random.f32()) * if random.u8(..50) == 0 { outlier } else { 1.0 };
            let sizes: Vec<_> = (0..count / 32).map(size).collect();
            let values = uniform(random, count).into_iter().enumerate();
            values.map(|(index, value)| (value + 0.2) * sizes[index / 32]).collect()
        });
        // Each token reads one column.
        let mut inputs = vec![0.0; columns * columns];
        inputs.iter_mut().step_by(columns + 1).for_each(|input| *input = 1.0);
        let route = |index| Route { input: index % columns, matrix: 0 };
        let seen = case.multiply(&file, &inputs, &(0..512).map(route).collect::<Vec<_>>());
        for (row, weights) in decode(case.kind, &file).chunks(columns).enumerate() {
            for (column, weight) in weights.iter().enumerate() {
                let peak_of = |size| peak(weights.chunks(size).nth(column / size).unwrap());
                let bits = if matches!(case.format, Format::Q4_0 | Format::Q4_K) { 4 } else { 5 };
                let (byte_step, file_step) =
                    (peak_of(256) / 127.0, peak_of(32) / 2f32.powi(bits - 1));
                let most = match case.rescales(512) {
                    true => 0.7 * byte_step.min(file_step / 2.0),
                    false => 0.02 * byte_step,
                };
                let error = (seen[column * rows + row] - weight).abs();
                assert!(error <= most, "{:?} {:?}: {error} > {most}", case.set, case.format);
            }
        }
    });
}

#[test]
fn a_scale_that_is_not_finite_spoils_its_own_row_of_weights() {
    cases(10, 2, |random, case| {
        let (mut file, rows) = (case.weights(|count| uniform(random, count)), case.shape[1]);
        let scale = if case.format == Format::Q6_K { 208 } else { 0 };
        file[scale..scale + 2].fill(0xFF);
        for tokens in [1, 8, 128] {
            let routes = vec![Route { input: 0, matrix: 0 }; tokens];
            let output = case.multiply(&file, &uniform(random, case.shape[0]), &routes);
            for (index, value) in output.into_iter().enumerate() {
                assert_eq!(value.is_nan(), index % rows == 0, "{:?} {tokens}", case.format);
            }
        }
    });
}

#[test]
fn extreme_values_do_not_overflow() {
    cases(2, 8, |random, case| {
        let routes = dense(random);
        let mut runs = |count: usize, choices: &[f32]| -> Vec<f32> {
            let mut run = || [choices[random.usize(..choices.len())]; 256];
            std::iter::repeat_with(&mut run).flatten().take(count).collect()
        };
        // One value of the other sign pushes the rest to the far end of an offset format's range.
        let file = case.weights(|count| {
            let mut values = runs(count, &[900.0, -900.0, 0.0]);
            values.iter_mut().step_by(16).take(count / 32).for_each(|value| *value *= -1.0);
            values
        });
        let mut inputs = runs(routes.len() * case.shape[0], &[1.0, -1.0, 0.0]);
        let size = [1e-14, 1.0, 1e5, 1e25][random.usize(..4)];
        inputs.iter_mut().for_each(|input| *input *= size);
        // Equal values all round the same way, so their errors add up. An overflow is far larger.
        // In groups they round to 16, which fills the group, and the largest factor cannot grow.
        case.check(&file, &inputs, &routes, if case.in_groups() { 1.6 } else { 10.0 * EXACT });
    });
}

#[test]
fn outliers_and_blocks_of_unlike_size_keep_their_precision() {
    cases(3, 4, |random, case| {
        let routes = dense(random);
        let mut spiky = |count: usize| -> Vec<f32> {
            let spike = |value: f32| value * if random.u8(..100) == 0 { 300.0 } else { 1.0 };
            uniform(&mut Rng::with_seed(count as u64), count).into_iter().map(spike).collect()
        };
        let file = case.weights(&mut spiky);
        case.check(&file, &spiky(routes.len() * case.shape[0]), &routes, case.rounding());
    });
}

#[test]
fn an_input_that_is_not_finite_spoils_only_its_own_row() {
    cases(8, 2, |random, case| {
        let (file, routes) = (case.weights(|count| uniform(random, count)), dense(random));
        let mut inputs = uniform(random, routes.len() * case.shape[0]);
        let (clean, rows) = (case.multiply(&file, &inputs, &routes), case.shape[1]);
        inputs[random.usize(..case.shape[0])] = f32::INFINITY;
        let spoilt = case.multiply(&file, &inputs, &routes);
        assert!(spoilt[..rows].iter().all(|value| !value.is_finite()), "{:?}", case.format);
        assert_eq!(spoilt[rows..], clean[rows..]);
    });
}

#[test]
fn experts_get_their_own_tokens() {
    cases(4, 4, |random, mut case| {
        case.shape = [case.shape[0].min(512), case.shape[1], random.usize(2..6)];
        let file = case.weights(|count| uniform(random, count));
        let tokens = [1, 5, 40][random.usize(..3)];
        let route = |index| Route { input: index / 2, matrix: random.usize(1..case.shape[2]) };
        let routes: Vec<_> = (0..2 * tokens).map(route).collect();
        case.check(&file, &uniform(random, tokens * case.shape[0]), &routes, case.rounding());
    });
}

#[test]
fn a_long_prompt_is_cut_into_batches() {
    cases(5, 1, |random, mut case| {
        case.shape = [8192, 2, 1];
        let file = case.weights(|count| uniform(random, count));
        let inputs = uniform(random, 3 * 8192);
        let routes: Vec<_> = (0..301).map(|index| Route { input: index % 3, matrix: 0 }).collect();
        case.check(&file, &inputs, &routes, case.rounding());
    });
}

#[test]
fn the_thread_count_does_not_change_a_bit() {
    cases(6, 3, |random, case| {
        let (file, routes) = (case.weights(|count| uniform(random, count)), dense(random));
        let inputs = uniform(random, routes.len() * case.shape[0]);
        let alone = Case { threads: 1, ..case }.multiply(&file, &inputs, &routes);
        assert_eq!(case.multiply(&file, &inputs, &routes), alone);
    });
}

#[test]
fn the_make_of_processor_does_not_change_a_bit() {
    cases(11, 3, |random, case| {
        let (file, routes) = (case.weights(|count| uniform(random, count)), dense(random));
        let inputs = uniform(random, routes.len() * case.shape[0]);
        let other = Case { set: case.set.tuned_otherwise(), ..case };
        assert_eq!(case.multiply(&file, &inputs, &routes), other.multiply(&file, &inputs, &routes));
    });
}

#[test]
fn any_bytes_written_in_any_pieces_are_read_back() {
    cases(7, 3, |random, mut case| {
        case.shape[2] = 2;
        let mut file = case.weights(|count| vec![0.0; count]);
        let (matrix, mut packed) = case.pack(&file);
        random.fill(&mut file);
        let piece = random.usize(1..3000);
        for (index, bytes) in file.chunks(piece).enumerate().rev() {
            matrix.write(&mut packed, index * piece, bytes);
        }
        let (mut read, piece) = (vec![0; file.len()], random.usize(1..3000));
        for (index, bytes) in read.chunks_mut(piece).enumerate() {
            matrix.read(&packed, index * piece, bytes);
        }
        assert!(read == file && packed == case.pack(&file).1, "{:?}", case.format);
    });
}

#[test]
fn shapes_that_cannot_be_packed_are_refused() {
    for shape in [[0, 8, 1], [256, 0, 1], [288, 8, 1], [256, usize::MAX, 2]] {
        assert!(Matrix::new(sets()[0], Format::Q4_K, shape).is_none(), "{shape:?}");
    }
}
