"""A user's real model: does a compiler change its answers, and where?"""
