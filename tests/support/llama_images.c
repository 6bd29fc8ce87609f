// llama_images MODEL MMPROJ MAX_TOKENS PROMPT [WIDTH HEIGHT RGB_FILE]...: prints the prompt's length in tokens, and then
// llama.cpp's logits after it. The prompt has "<__media__>" for each picture.
#include <llama.h>
#include <mtmd-helper.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { CONTEXT = 2048, MOST_PICTURES = 8 };

int main(int argc, char **argv) {
    llama_backend_init();
    struct llama_model *model = llama_model_load_from_file(argv[1], llama_model_default_params());
    if (!model) return 1;

    struct llama_context_params running = llama_context_default_params();
    running.n_ctx = running.n_batch = running.n_ubatch = CONTEXT;
    running.n_threads = running.n_threads_batch = 1;
    running.type_k = running.type_v = GGML_TYPE_F32;
    running.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_DISABLED;
    struct llama_context *context = llama_init_from_model(model, running);

    struct mtmd_context_params seeing = mtmd_context_params_default();
    seeing.n_threads = 1;
    seeing.warmup = false;
    seeing.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_DISABLED;
    if (atoi(argv[3])) seeing.image_min_tokens = 64, seeing.image_max_tokens = atoi(argv[3]);
    mtmd_context *tower = mtmd_init_from_file(argv[2], model, seeing);
    if (!context || !tower) return 1;

    const mtmd_bitmap *pictures[MOST_PICTURES];
    size_t count = 0;
    for (int arg = 5; arg < argc && count < MOST_PICTURES; arg += 3) {
        const size_t width = atoi(argv[arg]), height = atoi(argv[arg + 1]);
        unsigned char *pixels = malloc(3 * width * height);
        FILE *file = fopen(argv[arg + 2], "rb");
        if (!file || fread(pixels, 3 * width, height, file) != height) return 1;
        pictures[count++] = mtmd_bitmap_init(width, height, pixels);
    }

    const mtmd_input_text prompt = {argv[4], strlen(argv[4]), true, true};
    mtmd_input_chunks *chunks = mtmd_input_chunks_init();
    llama_pos end;
    if (mtmd_tokenize(tower, chunks, &prompt, pictures, count)) return 1;
    if (mtmd_helper_eval_chunks(tower, context, chunks, 0, 0, CONTEXT, true, &end)) return 1;

    printf("%zu", mtmd_helper_get_n_tokens(chunks));
    const float *logits = llama_get_logits_ith(context, -1);
    for (int i = 0; i < llama_vocab_n_tokens(llama_model_get_vocab(model)); i++) printf(" %.9g", logits[i]);
    return 0;
}
