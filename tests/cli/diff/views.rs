//! A diff on a screen and on a page.

use std::fs;

use serde_json::Value;
use shardstore_fixtures::{Model, Tensor};

use super::{model, tuned, with_both};

fn mixture_of_experts() -> Model {
    let mut names = vec!["model.embed_tokens.weight".to_owned(), "lm_head.weight".into()];
    for layer in 0..60 {
        let attention = ["q", "k", "v", "o"].map(|part| format!("self_attn.{part}_proj"));
        let norms = ["input_layernorm", "post_attention_layernorm", "mlp.gate"].map(String::from);
        let experts = (0..16).flat_map(|expert| {
            ["gate", "up", "down"].map(|part| format!("mlp.experts.{expert}.{part}_proj"))
        });
        let modules = attention.into_iter().chain(norms).chain(experts);
        names.extend(modules.map(|module| format!("model.layers.{layer}.{module}.weight")));
    }
    model(names.iter().zip(0..).map(|(name, seed)| Tensor::weights(name, "F32", &[4, 4], seed)))
}

#[test]
fn sixty_layers_of_experts_fit_a_screen() {
    let old = mixture_of_experts();
    let sandbox = with_both(&old, &old.stepped(1.0, 1));
    for (flags, most_lines) in [("", 24), ("--values", 48)] {
        let text = sandbox.ok(&format!("diff m~1 m {flags}"));
        assert!(
            text.contains("960  model.layers.{0-59}.mlp.experts.{0-15}.up_proj.weight"),
            "{text}"
        );
        assert!(text.lines().count() <= most_lines, "{text}");
        assert!(text.lines().all(|line| line.chars().count() <= 100), "{text}");
    }
    let all = sandbox.ok("diff m~1 m --all");
    assert_eq!(all.lines().filter(|line| line.starts_with("modified")).count(), old.tensors.len());
}

#[test]
fn the_heat_map_shows_where_and_how_much() {
    let old = Model::new(1, 4, 8).map(|tensor| tensor.cast("F32"));
    let new = old.map(|tensor| {
        let factor = match tensor.name.trim_start_matches("model.layers.") {
            "0.self_attn.q_proj.weight" => 1.001,
            "2.self_attn.q_proj.weight" => 2.0,
            "3.mlp.up_proj.weight" => f32::NAN,
            _ => 1.0,
        };
        let values = tensor.values().into_iter().map(|value| value * factor);
        Tensor::of_values(&tensor.name, "F32", &tensor.shape, values)
    });
    let text = with_both(&old, &new).ok("diff m~1 m --values");
    let map = "\
layer             0  1  2  3
self_attn.q_proj  ▁▁▁···███···
mlp.up_proj       ·········!!!
";
    assert!(text.contains(map), "{text}");
    let mut movers = text.lines().skip_while(|line| !line.starts_with("largest movers"));
    assert!(movers.nth(1).unwrap().starts_with("model.layers.2.self_attn.q_proj.weight"), "{text}");
}

#[test]
fn names_stay_text_on_the_terminal_and_in_the_page() {
    let name = "h.0.</script><!--<img src=x>&\x1b[2J\u{202e}";
    let old =
        model([Tensor::weights(name, "F32", &[4], 1), Tensor::weights("h.1.w", "F32", &[4], 2)]);
    let sandbox = with_both(&old, &tuned(&old, "h."));
    fs::write(sandbox.path("new/<img src=y>"), "").unwrap();
    let text = sandbox.ok("diff m~1 ./new --html page.html --all");
    let page = fs::read_to_string(sandbox.path("page.html")).unwrap();
    for output in [&text, &page] {
        assert!(!output.contains(['\x1b', '\u{202e}']), "{output}");
    }
    assert!(!page.contains("<img") && !page.contains("<!--") && !page.contains("://"), "{page}");
    assert!(page.contains("&lt;/script&gt;&lt;!--&lt;img src=x&gt;&amp;"), "{page}");

    let data = page.split_once("application/json\">").unwrap().1.split_once("</script>").unwrap().0;
    let rows: Value = serde_json::from_str(data).unwrap();
    assert_eq!(rows[0][0], r"h.0.</script><!--<img src=x>&\u{1b}[2J\u{202e}");
    assert_eq!((&rows[1][0], &rows[1][3]), (&"h.1.w".into(), &4.into()));
    sandbox.run("diff m~1 m --html absent/page.html").ends_with(2).says("absent/page.html");
}
