//! NeoBERT: an encoder with ChatGLM's layers and BERT's classifier.

use super::{Graph, bert::BERT, glm::CHATGLM};

pub const NEO_BERT: Graph = Graph {
    finish: |scope, x| scope.norm("enc.output_norm", x),
    classify: BERT.classify,
    is_decoder: false,
    ..CHATGLM
};
