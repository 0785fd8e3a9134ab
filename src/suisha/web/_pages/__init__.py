"""The pages and their forms. An action on several messages, or one with no undo, asks first.

A confirmation carries the ids that it has counted, so that the action touches nothing that the user
has not agreed to.
"""
