"""`suisha demo`"""
