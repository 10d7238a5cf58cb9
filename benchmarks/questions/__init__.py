"""Questions with known answers, run without a model: python -m benchmarks.questions"""
