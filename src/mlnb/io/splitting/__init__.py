"""How is one file of documents divided into train, dev and eval?"""
