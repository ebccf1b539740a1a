"""The fused mixture-of-experts layer of vLLM and SGLang, tuned as a `Function`."""
