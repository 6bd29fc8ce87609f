// The functions of `map` and their parts. Exponents are bounded, as WGSL leaves overflow undefined, and by `select`,
// which keeps a NaN.

fn bounded_exp(x: f32) -> f32 { return exp(select(x, 80, x > 80)); }
fn sigmoid(x: f32) -> f32 { return 1 / (1 + bounded_exp(-x)); }

// Near 1, `log` has too few correct digits, so a series takes over.
fn softplus(x: f32) -> f32 {
  let e = exp(-abs(x));
  return max(x, 0) + select(log(1 + e), e * (1 - e * (0.5 - e * (1.0 / 3 - e * (0.25 - e * 0.2)))), e < 0.0625);
}

# if function is defined and function == "gelu_erf_mul"
// The normal distribution, to within 1e-7: formula 26.2.17 of Abramowitz and Stegun.
fn normal_cdf(x: f32) -> f32 {
  let t = 1 / (1 + 0.2316419 * abs(x));
  let series = t * (0.31938153 + t * (-0.356563782 + t * (1.781477937 + t * (-1.821255978 + t * 1.330274429))));
  let tail = 0.3989422804 * exp(-0.5 * min(x * x, 160)) * series;
  return select(1 - tail, tail, x < 0);
}
# endif

# if function is defined and function not in ("softmax", "sqrt_softplus", "sigmoid")
fn combine(first: f32, second: f32) -> f32 {
  let a = {{ "min(first, %s)" % limit if limit else "first" }};
  let b = {{ "clamp(second, -%s, %s)" % (limit, limit) if limit else "second" }};
  return {{ {
    "add": "a + b",
    "sub": "a - b",
    "mul": "a * b",
    "div": "a / b",
    "min": "select(a, b, a > b)",
    "max": "select(a, b, a < b)",
    "cap": "b * (2 * sigmoid(2 * a / b) - 1)",
    "exp_mul": "bounded_exp(a) * b",
    "silu_mul": "a * sigmoid(a) * b",
    "gelu_mul": "a * sigmoid(1.5957691216 * (a + 0.044715 * a * a * a)) * b",
    "gelu_erf_mul": "a * normal_cdf(a) * b",
    "sigmoid_mul": "sigmoid(a) * b",
    "swiglu_oai": "a * sigmoid(1.702 * a) * (b + 1)",
  }[function] }};
}
# endif
