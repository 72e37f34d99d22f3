// Makes a matrix in blocks the right operand of a product, with the functions that fetch.wgsl describes.

alias Fetched_b = Words;

fn b_fetch4(i: u32, n: u32) -> Words { return words_of(p.first_weight + i); }
fn b_decode4(words: Words, i: u32) -> vec4<f32> { return decoded(words, p.first_weight + i); }
fn b_halves4(words: Words, i: u32) -> vec4<u32> { return narrow4_float16(b_decode4(words, i)); }
