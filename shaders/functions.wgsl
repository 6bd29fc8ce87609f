// The functions of `map` and their parts. Exponents are bounded, as WGSL leaves overflow undefined, and by `select`,
// which keeps a NaN.

fn bounded_exp(x: f32) -> f32 { return exp(select(x, 80, x > 80)); }
fn sigmoid(x: f32) -> f32 { return 1 / (1 + bounded_exp(-x)); }

// Near 1, `log` has too few correct digits, so a series takes over.
fn softplus(x: f32) -> f32 {
  let e = exp(-abs(x));
  return max(x, 0) + select(log(1 + e), e * (1 - e * (0.5 - e * (1.0 / 3 - e * (0.25 - e * 0.2)))), e < 0.0625);
}

# if function is defined and function not in ("softmax", "sqrt_softplus")
fn combine(first: f32, second: f32) -> f32 {
  let a = {{ "min(first, %s)" % limit if limit else "first" }};
  let b = {{ "clamp(second, -%s, %s)" % (limit, limit) if limit else "second" }};
  return {{ {
    "add": "a + b",
    "mul": "a * b",
    "div": "a / b",
    "cap": "b * (2 * sigmoid(2 * a / b) - 1)",
    "exp_mul": "bounded_exp(a) * b",
    "silu_mul": "a * sigmoid(a) * b",
    "gelu_mul": "a * sigmoid(1.5957691216 * (a + 0.044715 * a * a * a)) * b",
    "sigmoid_mul": "sigmoid(a) * b",
  }[function] }};
}
# endif
