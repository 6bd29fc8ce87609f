// How both halves of sampling share out a row's tokens.

# macro constants()
const VOCABULARY = {{ vocabulary }}u;
const THREADS = {{ threads }}u;
const SPAN = {{ threads * each }}u;
const SPANS = {{ spans }}u;
# endmacro

// Runs `body` on `id` and `rank` for each of the thread's tokens in `span`, with all their loads in flight.
# macro scan(body)
  let first = span * SPAN + thread;
  # for i in range(each)
  let logit{{ i }} = logits[start + min(first + {{ i }} * THREADS, VOCABULARY - 1)];
  # endfor
  # for i in range(each)
  if first + {{ i }} * THREADS < VOCABULARY { let id = first + {{ i }} * THREADS; let rank = rank_of(logit{{ i }}); {{ body }} }
  # endfor
# endmacro
