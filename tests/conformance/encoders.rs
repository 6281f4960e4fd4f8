use llama::ndarray::Array1;
use llama::{Embedder, Reranker};

use crate::*;

#[test]
#[ignore = "needs CONFORMANCE_DIR"]
fn embeddings_match_transformers() {
    let reference = reference("embeddings.json");
    let cases = list(&reference["cases"]);
    let texts: Vec<_> = cases.iter().map(|case| case["text"].as_str().unwrap()).collect();
    for (weights, least) in [("F16", 0.9999), ("Q8_0", 0.999)] {
        let mut embedder = Embedder::new(&model(&reference, weights)).unwrap();
        let together = embedder.embed(&texts).unwrap();
        for ((case, text), vector) in cases.iter().zip(&texts).zip(together.rows()) {
            let (expected, alone) =
                (Array1::from(floats(&case["embedding"])), embedder.embed(&[text]).unwrap());
            let cosine = vector.dot(&expected).min(alone.row(0).dot(&expected));
            println!("{weights}: cosine {cosine}");
            assert!((least..1.001).contains(&cosine), "{weights} {text:?}: {cosine}");
        }
    }
}

#[test]
#[ignore = "needs CONFORMANCE_DIR"]
fn rerank_scores_match_transformers() {
    let reference = reference("rerank.json");
    let (query, documents) = (reference["query"].as_str().unwrap(), texts(&reference["documents"]));
    let expected = floats(&reference["scores"]);
    let reranker = |weights| Reranker::new(&model(&reference, weights)).unwrap();
    let distance = distance(reranker("F16").scores(query, &documents).unwrap(), &expected);
    println!("F16: scores within {distance}");
    assert!(distance < 0.1);
    let ranked = reranker("Q8_0").rank(query, &documents).unwrap();
    assert!(
        ranked.len() == expected.len()
            && ranked.is_sorted_by(|a, b| expected[a.index] > expected[b.index])
    );
}
