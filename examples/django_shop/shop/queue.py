import suisha.django

app = suisha.App()
suisha.django.install(app)
