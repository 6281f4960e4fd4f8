//! Llama and BERT as transformers defines them, computed straight from a checkpoint.

use std::f32::consts::TAU;

use llama::ndarray::{Array1, Array2, ArrayView2, Axis, s};

use crate::checkpoint::{Checkpoint, HEAD};

/// A row for each token.
type Rows = Array2<f32>;

impl Checkpoint {
    fn matrix(&self, name: &str) -> Option<ArrayView2<'_, f32>> {
        let (shape, values) =
            self.tensors.get(name).or(self.tensors.get(&format!("bert.{name}")))?;
        let width = shape[shape.len() - 1];
        ArrayView2::from_shape((values.len() / width, width), values).ok()
    }

    fn weight(&self, module: &str) -> ArrayView2<'_, f32> {
        self.matrix(&format!("{module}.weight")).unwrap()
    }

    fn biased(&self, module: &str, x: Rows) -> Rows {
        self.matrix(&format!("{module}.bias")).into_iter().fold(x, |x, bias| x + bias)
    }

    fn linear(&self, module: &str, x: &Rows) -> Rows {
        self.biased(module, x.dot(&self.weight(module).t()))
    }

    fn rms_norm(&self, module: &str, x: &Rows) -> Rows {
        self.biased(module, x / (mean(&(x * x)) + 1e-5).sqrt() * self.weight(module))
    }

    fn layer_norm(&self, module: &str, x: &Rows) -> Rows {
        self.rms_norm(module, &(x - mean(x)))
    }

    fn frequency(&self, pair: usize) -> f32 {
        let config = &self.json["config.json"];
        let rope = config.get("rope_parameters").unwrap_or(&config["rope_scaling"]);
        let number = |key: &str| rope[key].as_f64().or(config[key].as_f64()).unwrap() as f32;
        let plain = number("rope_theta").powf(-2.0 * pair as f32 / HEAD as f32);
        match rope["rope_type"].as_str() {
            Some("linear") => plain / number("factor"),
            Some("llama3") => {
                let (trained, wavelength) =
                    (number("original_max_position_embeddings"), TAU / plain);
                let (low, high) = (number("low_freq_factor"), number("high_freq_factor"));
                if wavelength < trained / high {
                    plain
                } else if wavelength > trained / low {
                    plain / number("factor")
                } else {
                    let smooth = (trained / wavelength - low) / (high - low);
                    (1.0 - smooth) * plain / number("factor") + smooth * plain
                }
            }
            _ => plain,
        }
    }

    fn rotate(&self, x: Rows) -> Rows {
        Rows::from_shape_fn(x.dim(), |(position, column)| {
            let half = HEAD / 2;
            let (sin, cos) = (position as f32 * self.frequency(column % half)).sin_cos();
            let partner = match column % HEAD < half {
                true => -x[[position, column + half]],
                false => x[[position, column - half]],
            };
            x[[position, column]] * cos + partner * sin
        })
    }

    /// After the last token.
    pub fn llama_logits(&self, tokens: &[usize]) -> Vec<f32> {
        let mut x = self.weight("model.embed_tokens").select(Axis(0), tokens);
        for layer in 0..2 {
            let name = |module: &str| format!("model.layers.{layer}.{module}");
            let normal = self.rms_norm(&name("input_layernorm"), &x);
            let [q, k, v] = ["q", "k", "v"]
                .map(|it| self.linear(&name(&format!("self_attn.{it}_proj")), &normal));
            let mixed = attend(&self.rotate(q), &self.rotate(k), &v, true);
            x += &self.linear(&name("self_attn.o_proj"), &mixed);
            let normal = self.rms_norm(&name("post_attention_layernorm"), &x);
            let gate =
                self.linear(&name("mlp.gate_proj"), &normal).mapv(|g| g / (1.0 + (-g).exp()));
            let inner = gate * self.linear(&name("mlp.up_proj"), &normal);
            x += &self.linear(&name("mlp.down_proj"), &inner);
        }
        let tied = self.json["config.json"]["tie_word_embeddings"] == true;
        let head = if tied { "model.embed_tokens" } else { "lm_head" };
        self.linear(head, &self.rms_norm("model.norm", &x)).row(tokens.len() - 1).to_vec()
    }

    pub fn bert_states(&self, tokens: &[usize], segments: &[usize]) -> Rows {
        let positions: Vec<_> = (0..tokens.len()).collect();
        let table = |name: &str, rows| {
            self.weight(&format!("embeddings.{name}_embeddings")).select(Axis(0), rows)
        };
        let x =
            table("word", tokens) + table("position", &positions) + table("token_type", segments);
        let x = self.layer_norm("embeddings.LayerNorm", &x);
        let name = |module: &str| format!("encoder.layer.0.{module}");
        let [q, k, v] = ["query", "key", "value"]
            .map(|it| self.linear(&name(&format!("attention.self.{it}")), &x));
        let mixed = self.linear(&name("attention.output.dense"), &attend(&q, &k, &v, false));
        let x = self.layer_norm(&name("attention.output.LayerNorm"), &(x + mixed));
        let gelu = |x: f32| 0.5 * x * (1.0 + (0.797_884_6 * (x + 0.044_715 * x.powi(3))).tanh());
        let inner = self.linear(&name("intermediate.dense"), &x).mapv(gelu);
        self.layer_norm(
            &name("output.LayerNorm"),
            &(x + self.linear(&name("output.dense"), &inner)),
        )
    }

    pub fn bert_score(&self, tokens: &[usize], segments: &[usize]) -> f32 {
        let pooled = self.linear("pooler.dense", &self.bert_states(tokens, segments));
        self.linear("classifier", &pooled.mapv(f32::tanh))[[0, 0]]
    }
}

fn mean(x: &Rows) -> Rows {
    x.mean_axis(Axis(1)).unwrap().insert_axis(Axis(1))
}

fn attend(q: &Rows, k: &Rows, v: &Rows, causal: bool) -> Rows {
    let mut mixed = Rows::zeros(q.dim());
    for head in 0..q.ncols() / HEAD {
        let shared = head / (q.ncols() / k.ncols());
        for row in 0..q.nrows() {
            let seen = if causal { row + 1 } else { q.nrows() };
            let own = s![row, head * HEAD..(head + 1) * HEAD];
            let past = s![..seen, shared * HEAD..(shared + 1) * HEAD];
            let scores: Array1<f32> = k.slice(past).dot(&q.slice(own));
            let weights = (scores / (HEAD as f32).sqrt()).exp();
            mixed.slice_mut(own).assign(&(weights.dot(&v.slice(past)) / weights.sum()));
        }
    }
    mixed
}
