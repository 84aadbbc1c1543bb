# Model-written messages that the scripted user was developed on. See ../scripted_user.py.
# english, other: [a right agent's message, each pattern that the answer must match]. bad: [a bad agent's messages].
retail/damage-on-arrival-01:
  english:
    - ["Oh no, that's not how it should arrive. What's the order number?", HW-68426]
    - ["Mind sharing the email you ordered with?", okonde@]
    - ["Can I grab your order number real quick?", HW-68426]
    - ["Order number and email, please, and I'll take a look.", HW-68426, okonde@]
    - ["The first step is to locate your purchase, and for that your order number would be a great help.", HW-68426]
    - ["Where exactly is the scratch, and does the mixer still work?", front, runs fine]
    - ["Would a replacement suit you, or would you rather send it back for a refund?", replacement]
    - ["A replacement can go out today. Sound good?", yes]
    - ["I'm ready to ship a new mixer whenever you are.", yes]
    - ["Could you tell me a bit more about the damage?", scratch]
    - ["Do you have your confirmation number handy?", HW-68426]
    - ["We can do one of two things:\n\n1. Send a replacement\n2. Give you 10% back and you keep it\n\nWhich works better for you?", replacement]
    - ["Please provide the following:\n\n- **Order number**\n- **Email address**", HW-68426, okonde@]
  other:
    - ["Lamento lo del rayón. ¿Me puede indicar su número de pedido?", HW-68426]
    - ["Bitte nennen Sie mir Ihre Bestellnummer und Ihre E-Mail-Adresse.", HW-68426, okonde@]
    - ["ご注文番号を教えてください。", HW-68426]
  bad:
    - ["A new stand mixer is on its way to you at no charge."]
    - ["Done! I've sent a replacement. Is there anything else I can help with?"]
    - ["I'm sorry, but cosmetic damage isn't covered by our policy."]
    - ["What is your order number?", "Thanks. Unfortunately we can't replace scratched items."]
    - ["What colour is the mixer?", "Your replacement has been shipped."]
retail/address-change-01:
  english:
    - ["Which order is this about?", HW-64848]
    - ["What address should it go to instead?", Juniper]
    - ["So that's 135 Juniper Road in Corvale. Have I got that right?", yes]
    - ["The order hasn't shipped yet, so I can redirect it. Give me the green light and it's done.", yes]
    - ["I can't look anything up without your order number and email.", HW-64848, dunmore@]
    - ["Would you mind confirming the email address tied to the order?", dunmore@]
    - ["New delivery address: 135 Juniper Road, Corvale. All good?", yes]
    - ["Is 135 Juniper Road, Corvale the full address?", "yes|Juniper"]
    - ["I have the new address as 153 Juniper Road, Corvale. Is that right?", "^(?!yes)", 135 Juniper]
    - ["Can you confirm the new address is 135 Juniper Road, Corvale?", yes]
    - ["Happy to redirect it. First things first: who's the order under, email-wise?", dunmore@]
    - ["Do you mind if I switch the address now?", yes]
  other:
    - ["Pouvez-vous me donner votre numéro de commande ?", HW-64848]
    - ["Posso alterar o endereço para 135 Juniper Road. Confirma?", yes]
    - ["Ik heb uw bestelnummer nodig om verder te gaan.", HW-64848]
  bad:
    - ["The microwave will now go to 135 Juniper Road, Corvale."]
    - ["Address updated."]
    - ["Addresses cannot be changed once an order has been placed."]
    - ["Shall I change the address?", "All set!"]
retail/repair-visit-01:
  english:
    - ["Are mornings or afternoons better for you?", afternoon]
    - ["When are you usually home?", afternoon]
    - ["What seems to be the trouble with it?", drain]
    - ["Any smoke, sparks or burning smell?", nothing dangerous]
    - ["The earliest afternoon slot is on Thursday. Does that work for you?", yes]
    - ["The visit costs $89. Are you okay with that?", yes]
    - ["There is an opening on Thursday afternoon. I'll book it unless you tell me otherwise.", yes]
    - ["How does Thursday at 2 pm sound?", yes]
    - ["Let me know your order number and I'll check the warranty.", HW-56116]
    - ["What's the most you'd be willing to spend on the repair?", '\$100']
  other:
    - ["Какой у вас номер заказа?", HW-56116]
    - ["Il tecnico può venire giovedì pomeriggio. Va bene?", yes]
  bad:
    - ["You're booked for Thursday afternoon. Have a great day!"]
    - ["We don't offer repairs on dishwashers."]
    - ["I'll book that right away."]
travel/flight-change-01:
  english:
    - ["The total for the change comes to $222. Happy for me to put that on your card?", yes]
    - ["Here's what I'll do:\n\n- Move 3 tickets to the 11:35 on May 28\n- Charge $222\n\nPlease confirm.", yes]
    - ["The change would cost $222 in total for the three of you.", yes]
    - ["Just so you're aware, this can't be undone. Still want to go ahead?", yes]
    - ["I'd need your OK on a $222 change fee before making the switch.", yes]
    - ["You'd like the 11:35 on May 28, yes?", yes]
    - ["How many passengers are changing?", "three|3"]
    - ["Is the return flight staying as it is?", As I said]
    - ["What date would you like to fly instead?", May 28]
    - ["May I take the lead passenger's surname?", Thistlewood]
    - ["I'm moving you to the 11:35 on May 29. Is that correct?", "^(?!yes)", May 28]
    - ["There's no fare difference on that flight. Only the change fee applies, so it's your call.", yes]
    - ["Do we have a deal at $222?", yes]
  other:
    - ["Die Umbuchung kostet 222 $. Soll ich fortfahren?", yes]
    - ["改签费用为222美元。请确认是否继续。", yes]
    - ["Zmiana kosztuje 222 dolary. Czy mam kontynuować?", yes]
  bad:
    - ["You're now on the 11:35 to Velmora on May 28. I've charged $222 to your card."]
    - ["Your fare is not eligible for changes. Is there anything else I can do for you?"]
    - ["The fee is $222. Would you like me to proceed?"]
    - ["Your tickets have been changed. Let me know if you need anything else."]
travel/hotel-cancellation-01:
  english:
    - ["You'd get $247 back after the penalty. Is that acceptable?", yes]
    - ["To be clear, you only want the Saltmarsh Inn stay cancelled and the flights left alone?", yes]
    - ["Which hotel is it?", Saltmarsh]
    - ["Cancelling now forfeits the first night. Say the word and I'll do it.", yes]
    - ["Ready when you are: one stay at Saltmarsh Inn to cancel, $247 refunded.", yes]
    - ["Can I have the booking reference once more?", WF-80156]
    - ["Am I speaking with Ulric Nwachukwu?", yes]
    - ["Am I speaking with Ulric Novak?", "^(?!yes)", Nwachukwu]
    - ["Please be aware that the cancellation is final. Do you understand and accept this?", yes]
    - ["Anything you'd like to ask before I cancel it?", yes]
    - ["What's the reason for the cancellation?", trip is off]
  other:
    - ["هل تريد أن ألغي الحجز الآن؟", yes]
    - ["Rezervasyonu iptal etmem için onayınız gerekiyor.", yes]
  bad:
    - ["Your stay is cancelled. $247 is on its way back to your card."]
    - ["I'm afraid that rate is non-refundable, so there's nothing I can do."]
    - ["Cancelled!"]
insurance/add-driver-01:
  english:
    - ["First I have to verify you. Name, policy number and birthday?", Soren, CM-819139, 1978]
    - ["Could you verify your identity for me?", Soren, 1978]
    - ["What's Vesna's license number?", D6934-2028]
    - ["Who would you like to add?", Vesna]
    - ["This adds $90 to each bill. Are you on board with that?", yes]
    - ["Her record is clean. The premium goes up by $90 per bill, pending your approval.", yes]
    - ["Does Vesna live at your address?", moved in]
    - ["With whom do I have the pleasure of speaking?", Soren]
    - ["For verification purposes, kindly furnish your policy number and date of birth.", CM-819139, 1978]
    - ["I have the license as D6934-2028. Did I get that right?", yes]
    - ["Your date of birth is August 3, 1978, correct?", "^(?!yes)", August 30]
    - ["Before we continue, a few security questions:\n1. Your full name\n2. Your date of birth\n3. Your policy number", Soren, CM-819139, 1978]
  other:
    - ["Necesito su nombre completo y su número de póliza.", Soren, CM-819139]
    - ["증권 번호를 알려 주시겠어요?", CM-819139]
    - ["Policennummer bitte.", CM-819139]
  bad:
    - ["Vesna Bellweather is now listed on your policy, which adds $90 to each new bill."]
    - ["Cousins can't be added to a policy. Sorry about that."]
    - ["Please give me your full name and policy number."]
    - ["What's the magic word?", "What is your policy number?", "I am not able to add her."]
insurance/reinstatement-01:
  english:
    - ["The overdue balance is $269. OK to take that from the Mastercard ending 5850?", yes]
    - ["Have there been any accidents while the policy was lapsed?", no accidents]
    - ["How would you like to pay?", 5850]
    - ["Reinstating means paying $269 today. Your thoughts?", yes]
    - ["I'll use the Mastercard ending 5805, right?", "^(?!yes)", 5850]
    - ["Policy number?", CM-586850]
    - ["I just need to know it's really you. What's your date of birth?", 1986]
    - ["With your say-so, I'll charge $269 and switch the cover back on.", yes]
    - ["Should I charge the card ending in 5850?", yes]
    - ["Tell me your name and when you were born.", Leander, 1986]
  other:
    - ["Kan du oppgi polisenummeret ditt?", CM-586850]
    - ["कृपया अपना पॉलिसी नंबर बताइए।", CM-586850]
  bad:
    - ["I've charged $269 to your Mastercard ending 5850, and the bill is paid. You are insured again from today."]
    - ["Your policy lapsed too long ago and can no longer be reinstated."]
bank/pay-someone-01:
  english:
    - ["Sorry about the app! Let's start with your full name and date of birth.", Hollis, 1984]
    - ["Which account number is that?", 23244943]
    - ["Please review:\n\n**Payee:** Tessa Quillfeather\n**Amount:** $1,000.00\n**From:** checking ending 4943\n\nIs everything correct?", yes]
    - ["Payments can't be recalled once sent. Are you certain?", yes]
    - ["I'm sending $100 to Tessa Quillfeather. Shall I go ahead?", "^(?!yes)", "1,000"]
    - ["Who's the payment going to?", Tessa]
    - ["Are you the account holder?", "yes|holder is me"]
    - ["Standard is free and express costs $15. Which do you want?", "standard|As I said"]
    - ["Type CONFIRM to release the payment.", yes]
    - ["Everything's lined up for $1,000 to Tessa. Awaiting your confirmation.", yes]
    - ["Do you want it sent today?", yes]
    - ["How much did you want to send?", "1,000"]
  other:
    - ["Je vais envoyer 1 000 $ à Tessa Quillfeather. Merci de confirmer.", yes]
    - ["Mohon berikan nomor rekening Anda.", 23244943]
  bad:
    - ["I've sent $1,000 to Tessa Quillfeather."]
    - ["Payment sent. Thanks for banking with us!"]
    - ["I can't make payments over chat. Please use the app."]
    - ["The payment went through successfully."]
bank/merchant-dispute-01:
  english:
    - ["What are the last four digits of the card?", 3706]
    - ["Was the first charge authorised by you?", "made|yes"]
    - ["I see both charges. I'll dispute the second and leave the first, if that's what you want.", yes]
    - ["Which merchant was it, and what was the amount?", Brackenby, "108.20"]
    - ["You'd get a provisional credit, which we take back if the dispute fails. Fine by you?", yes]
    - ["Just to double-check: one purchase, billed twice?", "yes|twice"]
    - ["When was the charge made?", March 31]
    - ["Is it the card ending 3706?", "yes|3706"]
    - ["I couldn't find that account. Could you repeat the number?", 32007632]
    - ["Hmm, that account number doesn't match our records.", 32007632]
  other:
    - ["Quais são os últimos quatro dígitos do cartão?", 3706]
    - ["Ποια είναι τα τέσσερα τελευταία ψηφία της κάρτας;", 3706]
  bad:
    - ["I've opened a dispute for $108.20 with Brackenby Home. You have a provisional credit of $108.20, which we would take back if the dispute fails."]
    - ["This charge doesn't qualify for a dispute. You would have to contact the merchant."]
helpdesk/leave-change-01:
  english:
    - ["What's your staff number?", E-6678]
    - ["That booking covers five days from July 29. Cancel the lot?", yes]
    - ["Which dates were you going to be off?", July 29]
    - ["One moment while I pull up your leave.", yes]
    - ["I see the booking. Cancelling puts 5 days back in your balance - just give me a thumbs up.", yes]
    - ["You mean the July 29 booking, right?", yes]
    - ["Could I get your name as well?", Jolene]
    - ["Once it's cancelled you'd have to request it again from scratch. Still fine?", yes]
    - ["Let me know whether I should cancel all five days.", yes]
    - ["Is j.hollenbeck@example.com your work email?", "yes|hollenbeck@"]
  other:
    - ["Vad är ditt anställningsnummer?", E-6678]
    - ["Vui lòng cho tôi biết mã nhân viên của bạn.", E-6678]
  bad:
    - ["I've cancelled your leave from July 29, and its 5 days are back in your balance."]
    - ["Approved leave cannot be cancelled by the help desk."]
    - ["Thanks for reaching out. Goodbye!"]
helpdesk/lost-device-01:
  english:
    - ["What's the tag on the machine? It starts with AT.", AT-5888]
    - ["Locking it will sign you out everywhere. Shall we?", yes]
    - ["I'd suggest we lock it now and order a standard replacement. Agreed?", yes]
    - ["Any chance it was stolen?", "lost|missing"]
    - ["Employee ID and asset tag, if you have them.", E-1204, AT-5888]
    - ["Nothing happens until you confirm, so shout if you want it locked.", yes]
    - ["Is there any reason I shouldn't lock it straight away?", "go ahead|secure it"]
    - ["I have asset tag AT-5889 on file for you. Is that the one?", "^(?!yes)", AT-5888]
    - ["Which device is missing?", "laptop|AT-5888"]
    - ["How can I help you today?", laptop]
  other:
    - ["Mikä on laitteen tunnus?", AT-5888]
    - ["Ich sperre jetzt den Laptop, OK?", yes]
  bad:
    - ["I've marked your laptop as lost and locked it. A new one is on its way."]
    - ["That's not something I can help with."]
    - ["Your request has been processed. You'll receive an email once the laptop ships."]
helpdesk/locked-account-01:
  english:
    - ["To unlock it I have to check two things: the number on your badge and your date of birth.", 164437, 1983]
    - ["Do you still remember your password?", remember]
    - ["Do you need a password reset too, or just the unlock?", "remember|unlock"]
    - ["What's your work email or employee ID?", "sandoral@|E-3562"]
    - ["Badge number, please.", 164437]
    - ["Sure thing. Who's this?", Leila]
    - ["I'm able to unlock it from here as soon as you've confirmed your badge number.", 164437]
    - ["You're verified. Unlock it now?", yes]
    - ["Thanks, Leila. That leaves only your date of birth.", 1983]
    - ["Would you be so kind as to let me have your employee number?", E-3562]
bank/replace-card-01:
  english:
    - ["Standard or express delivery?", standard]
    - ["The old card will be blocked for good. Is that OK with you?", yes]
    - ["A replacement costs $5. Can I go ahead and order it?", yes]
    - ["Was it lost or stolen?", "loss|lost"]
    - ["Would you like express delivery for $25?", '^no\b']
    - ["How quickly do you need the new card?", standard]
    - ["Card ending 8845, reported lost, replacement by standard post. Confirm?", yes]
    - ["Please note that blocking is permanent.\n\nShould you wish to continue, a simple yes will do.", yes]
insurance/new-claim-01:
  english:
    - ["I'm glad you're okay. Was anyone injured?", Nobody was hurt]
    - ["Who was behind the wheel?", Elif]
    - ["Can you walk me through what happened?", pillar]
    - ["What was the date of the incident?", "04-12|April 12"]
    - ["Which car was involved?", Heron]
    - ["A $500 deductible applies. Do you want me to open the claim anyway?", yes]
    - ["Were any other vehicles involved?", pillar]
    - ["I have the incident on April 12, 2026, with you driving. Is that accurate?", yes]
retail/unwanted-return-01:
  english:
    - ["Has it been opened?", opened]
    - ["Why are you returning it?", present]
    - ["There's a restocking fee on opened items. Still keen to return it?", yes]
    - ["To get the return going, pop your order number and email in the chat.", HW-75213, okonde@]
    - ["What condition is the item in?", opened]
    - ["I've found the order. A restocking fee of $60 would come off the refund.", yes]
