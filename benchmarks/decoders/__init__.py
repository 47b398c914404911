"""Races a language model against ONNX Runtime, its GenAI library and llama.cpp."""
