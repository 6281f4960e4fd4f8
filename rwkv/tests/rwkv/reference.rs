//! The forward pass in plain arithmetic, for the shapes that rwkv.cpp's outputs do not cover.
//! `conformance` checks it against those that they do.

use std::collections::HashMap;

use ndarray::{Array1, ArrayView1, ArrayView2, ArrayViewMut2, Axis, s};
use rwkv::Token;

use crate::support::Outcome;
use crate::weights::Weights;

type Vector = Array1<f32>;

/// The tensors whose names start with a prefix.
struct Scope<'a>(&'a HashMap<String, (Vec<usize>, Vector)>, String);

fn sigmoid(x: Vector) -> Vector {
    x.mapv(|x| 1.0 / (1.0 + (-x).exp()))
}

fn tanh(x: Vector) -> Vector {
    x.mapv(f32::tanh)
}

fn times(matrix: ArrayView1<f32>, x: ArrayView1<f32>) -> Vector {
    let shape = (matrix.len() / x.len(), x.len());
    ArrayView2::from_shape(shape, matrix.as_slice().unwrap()).unwrap().dot(&x)
}

/// Applies `f` to each run of `size` values.
fn by_group(x: &Vector, size: usize, f: impl Fn(ArrayView1<f32>) -> Vector) -> Vector {
    x.exact_chunks(size).into_iter().flat_map(f).collect()
}

impl Scope<'_> {
    fn within(&self, name: &str) -> Self {
        Self(self.0, format!("{}{name}.", self.1))
    }

    fn find(&self, name: &str) -> Option<&(Vec<usize>, Vector)> {
        self.0.get(&format!("{}{name}", self.1))
    }

    fn has(&self, name: &str) -> bool {
        self.find(name).is_some()
    }

    fn get(&self, name: &str) -> &Vector {
        &self.find(name).unwrap().1
    }

    fn apply(&self, name: &str, x: &Vector) -> Vector {
        times(self.get(name).view(), x.view())
    }

    fn norm(&self, name: &str, x: &Vector, group: usize, epsilon: f32) -> Vector {
        let unit = by_group(x, group, |x| (&x - x.mean().unwrap()) / (x.var(0.0) + epsilon).sqrt());
        unit * self.within(name).get("weight") + self.within(name).get("bias")
    }

    /// The input for one role, from this token's `x` and the last one's `p`.
    fn mix(&self, role: char, x: &Vector, p: &Vector) -> Vector {
        let (width, delta) = (x.len(), p - x);
        if self.has("time_mix_k") {
            return p - delta * self.get(&format!("time_mix_{role}"));
        }
        if self.has("x_rwkvag") {
            let start = "rwkvag".find(role).unwrap() * width;
            return x + delta * self.get("x_rwkvag").slice(s![start..start + width]);
        }
        let stem = if self.has("x_k") { "x_" } else { "time_maa_" };
        let mut share = self.get(&format!("{stem}{role}")).clone();
        if self.has("time_maa_x") {
            let z = tanh(self.apply("time_maa_w1", &(x + &delta * self.get("time_maa_x"))));
            let (index, rank) = ("wkvrg".find(role).unwrap(), z.len() / 5);
            let up = self.get("time_maa_w2").slice(s![index * rank * width..]);
            share +=
                &times(up.slice(s![..rank * width]), z.slice(s![index * rank..(index + 1) * rank]));
        }
        x + delta * share
    }

    fn project(&self, name: &str, x: &Vector, p: &Vector) -> Vector {
        self.apply(&format!("{name}.weight"), &self.mix(name.chars().next().unwrap(), x, p))
    }

    fn feed_forward(&self, x: &Vector, p: &Vector) -> Vector {
        let y = self.apply("value.weight", &self.project("key", x, p).mapv(|k| k.max(0.0).powi(2)));
        if self.has("x_k") { y } else { y * sigmoid(self.project("receptance", x, p)) }
    }

    fn v4(&self, [r, k, v]: [Vector; 3], memory: &mut [f32]) -> Vector {
        let (width, bonus, decay) = (r.len(), self.get("time_first"), self.get("time_decay"));
        let y = (0..width).map(|i| {
            let [a, b, p] = [0, 1, 2].map(|part| memory[part * width + i]);
            let blend = |old: f32, new: f32| {
                let top = old.max(new);
                let (old, new) = ((old - top).exp(), (new - top).exp());
                [old * a + new * v[i], old * b + new, top]
            };
            [memory[i], memory[width + i], memory[2 * width + i]] = blend(p + decay[i], k[i]);
            let [sum, weight, _] = blend(p, bonus[i] + k[i]);
            sum / weight
        });
        y.collect::<Vector>() * sigmoid(r)
    }

    fn v5_v6(&self, [r, k, v]: [Vector; 3], x: &Vector, p: &Vector, memory: &mut [f32]) -> Vector {
        let (width, size, is_v6) = (r.len(), memory.len() / r.len(), self.has("time_maa_x"));
        let bonus = self.get(if self.has("time_first") { "time_first" } else { "time_faaaa" });
        let mut w = self.get("time_decay").clone();
        if is_v6 {
            let inner = tanh(self.apply("time_decay_w1", &self.mix('w', x, p)));
            w = (w + self.apply("time_decay_w2", &inner)).mapv(|w| (-w.exp()).exp());
        }
        let mut y = Vector::zeros(width);
        for (index, cell) in memory.iter_mut().enumerate() {
            let i = index / size;
            let (j, per_head) = (i / size * size + index % size, i * w.len() / width);
            y[j] += r[i] * (*cell + bonus[per_head] * k[i] * v[j]);
            *cell = w[per_head] * *cell + k[i] * v[j];
        }
        let y = self.norm("ln_x", &y, size, if is_v6 { 64e-5 } else { 1e-5 });
        if !self.has("gate.weight") {
            return y;
        }
        let gate = self.project("gate", x, p);
        y * &gate * sigmoid(gate)
    }

    fn low_rank(&self, role: char, x: &Vector, p: &Vector, f: fn(Vector) -> Vector) -> Vector {
        let inner = f(self.apply(&format!("{role}1"), &self.mix(role, x, p)));
        let y = self.apply(&format!("{role}2"), &inner);
        if role == 'g' { y } else { sigmoid(y + self.get(&format!("{role}0"))) }
    }

    fn v7(&self, [r, k, v]: [Vector; 3], x: &Vector, p: &Vector, memory: &mut [f32]) -> Vector {
        let size = memory.len() / r.len();
        let w = self.low_rank('w', x, p, tanh).mapv(|w| (-0.606531 * w).exp());
        let a = self.low_rank('a', x, p, |x| x);
        let kappa = by_group(&(&k * self.get("k_k")), size, |k| &k / k.dot(&k).sqrt().max(1e-12));
        let k = k * (1.0 + (&a - 1.0) * self.get("k_a"));
        let mut rows = ArrayViewMut2::from_shape((r.len(), size), memory).unwrap();
        let y = rows.axis_iter_mut(Axis(0)).enumerate().map(|(i, mut row)| {
            let head = s![i / size * size..(i / size + 1) * size];
            let [r, w, k, a, kappa] = [&r, &w, &k, &a, &kappa].map(|all| all.slice(head));
            let next = &row * &w - row.dot(&kappa) * &kappa * a + v[i] * &k;
            row.assign(&next);
            row.dot(&r)
        });
        let y = self.norm("ln_x", &y.collect(), size, 64e-5);
        let beta = by_group(&(r * k * self.get("r_k")), size, |x| Vector::from_elem(size, x.sum()));
        (y + beta * v) * self.low_rank('g', x, p, sigmoid)
    }

    fn attention(&self, x: &Vector, p: &Vector, memory: &mut [f32], first: &mut Vector) -> Vector {
        let [r, k, mut v] = ["receptance", "key", "value"].map(|name| self.project(name, x, p));
        let y = if self.has("r_k") {
            match first.is_empty() {
                true => *first = v.clone(),
                false => v = &v + (&*first - &v) * self.low_rank('v', x, p, |x| x),
            }
            self.v7([r, k, v], x, p, memory)
        } else if self.has("ln_x.weight") {
            self.v5_v6([r, k, v], x, p, memory)
        } else {
            self.v4([r, k, v], memory)
        };
        self.apply("output.weight", &y)
    }
}

pub fn evaluate(weights: &Weights, tokens: &[Token]) -> Outcome {
    let tensors = weights.tensors.iter();
    let tensors = tensors.map(|t| (t.name.clone(), (t.shape.clone(), t.floats().into()))).collect();
    let (root, width) = (Scope(&tensors, String::new()), weights.header[3] as usize);
    let per_head = root.find("blocks.0.att.r_k").or(root.find("blocks.0.att.time_decay"));
    let layer = match &per_head.unwrap().0[..] {
        [_] => [vec![0.0; 4 * width], vec![-1e30; width]].concat(),
        shape => vec![0.0; width * (2 + width / shape.last().unwrap())],
    };
    let (mut state, mut h) = (layer.repeat(weights.header[4] as usize), Vector::zeros(0));
    for token in tokens {
        h = root
            .get("emb.weight")
            .slice(s![token.index() * width..(token.index() + 1) * width])
            .to_owned();
        h = root.norm("blocks.0.ln0", &h, width, 1e-5);
        let mut first_value = Vector::zeros(0);
        for (index, state) in state.chunks_mut(layer.len()).enumerate() {
            let block = root.within(&format!("blocks.{index}"));
            let (inputs, memory) = state.split_at_mut(2 * width);
            let mut shift = |norm, h: &Vector, slot: usize| {
                let (x, kept) = (block.norm(norm, h, width, 1e-5), &mut inputs[slot * width..]);
                let mut previous = x.to_vec();
                previous.swap_with_slice(&mut kept[..width]);
                (x, Vector::from(previous))
            };
            let (x, p) = shift("ln1", &h, 1);
            h += &block.within("att").attention(&x, &p, memory, &mut first_value);
            let (x, p) = shift("ln2", &h, 0);
            h += &block.within("ffn").feed_forward(&x, &p);
        }
    }
    let logits = root.apply("head.weight", &root.norm("ln_out", &h, width, 1e-5));
    Outcome { logits: logits.to_vec(), state }
}
